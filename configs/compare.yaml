defaults:
  - train
  - _self_

decoders: [switch, zero, transpose] # names, or {name:NAME,KEY:VALUE}
seeds: [0, 1, 2]
split: null # that of the table; default: test, or val where there are no test labels
show_inputs: true # in outputs.png; false leaves the data set's own images and labels out
