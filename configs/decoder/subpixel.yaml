name: subpixel
