# What a table rebuilt every night, and live from 04:00 UTC, would have served each flight.
input: out/flights/history
train: out/flights/as_of_train
rates: out/flights/as_of_rates

target: late
task: binary
features:
  - tailnum
  - {column: dest, parent: origin, name: route}
scheme: {kind: as_of, time: time_hour, delay: 12h, window: 90d, refresh: 1d, lag: 4h}
smoothing: 50
outputs: [te, freq]

audit_ignore: [arr_delay]
history: out/flights/monitoring
monitor: {prior_share: 0.1, age_days: 45, drift: null, prior_shift: null}
