name: index
