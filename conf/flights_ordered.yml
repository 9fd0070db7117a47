# Which airport does a flight leave from? Three classes, in one seeded permutation, with a little jitter.
input: out/flights/history
train: out/flights/ordered_train
rates: out/flights/ordered_rates

target: origin
task: multiclass
id: flight_id
features: [tailnum]
scheme: {kind: ordered, seed: 7}
outputs: [te, freq]
noise: 0.01
