name: dysample
