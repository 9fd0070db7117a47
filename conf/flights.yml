# Will a flight arrive over 15 minutes late? `make demo` prepares the input and runs this job.
input: out/flights/history
train: out/flights/train
rates: out/flights/rates

target: late
task: binary
id: flight_id
features:
  - tailnum
  - {columns: [carrier, flight], name: service}
  - {column: dest, parent: origin, name: route}
outputs: [te, freq]

audit_ignore: [arr_delay]  # the label is made from it, and no model is given it
