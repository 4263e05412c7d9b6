defaults:
  - command
  - _self_
  - data: folder

splits: null # default: all that have labels
out: null # a JSON file for the counts and the problems
spec_out: null # a YAML file for how data=folder reads the folder, to edit and give as data.spec
sheet: null # the contact sheet; default: FILE-sheet.png beside out, or check-data-sheet.png
