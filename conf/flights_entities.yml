# Minutes of delay by destination, in which each aircraft counts once however often it flies there.
input: out/flights/history
train: out/flights/entity_train
rates: out/flights/entity_rates

target: arr_delay
task: regression
entity: aircraft
features: [dest, carrier]
outputs: [te, freq, std]
