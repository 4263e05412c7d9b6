defaults:
  - train
  - _self_

models: null # names, or {name:NAME,KEY:VALUE}; default: the decoders of one model are compared
decoders: null # likewise; default: [switch,zero,transpose], or with models= each model's own
seeds: null # default: [0,1,2], or [0] over data.folds
learning_rates: null # a list; each model or decoder trains at the one that validates best for it
search_steps: null # the length of that search's runs; default: the full length
split: null # that of the table; default: test, or val where there are no test labels
show_inputs: true # in outputs.png; false leaves the data set's own images and labels out
