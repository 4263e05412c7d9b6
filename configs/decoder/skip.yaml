name: skip
