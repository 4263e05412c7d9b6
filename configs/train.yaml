defaults:
  - command
  - _self_
  - data: scenes
  - task: segmentation
  - augment: standard
  - decoder: switch
  - optim: adamw
  - schedule: cosine
  - trainer: default
  - model: segnet # may choose its own decoder, task and data
  - optional demo: ${model}_${data} # sizes a run on built-in data to a few minutes
  - experiment: null
  - optional experiment/per_model: ${experiment}_${model} # what a recipe sets for one model alone

seed: 0
run_dir: null # default: a new folder under runs/
resume: null # a run folder to continue
init: null # a checkpoint, or the name of shipped weights, to fine-tune from
first_stage: null # changes to this config; that run comes first, and this one starts from its weights
recipe: null # filled in with the full name of experiment=
note: null # printed when the run starts

hydra:
  help:
    template: |
      == Choices ==
      Pick one with group=option.

      $APP_CONFIG_GROUPS
      == Keys, with their defaults ==
      Change any with key=value.

      $CONFIG
      ${hydra.help.footer}
