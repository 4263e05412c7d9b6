defaults:
  - command
  - _self_

input: null # a folder of eval's JSON files; each is a row, under its name
