# @package _global_
# Shared by all commands: they keep their own files, so Hydra is to write none and log nothing.
hydra:
  run:
    dir: .
  sweep:
    dir: runs/sweep_${now:%Y-%m-%d_%H-%M-%S_%f}
  output_subdir: null
  job_logging:
    root:
      level: WARNING
      handlers: [console]
    handlers:
      file:
        delay: true
  help:
    template: |
      == Keys, with their defaults ==
      Change any with key=value.

      $CONFIG
      ${hydra.help.footer}
    footer: Hydra's own options, such as --multirun and --cfg job, are under --hydra-help.
