"""The parts of ``data=folder``, in the order in which ``sets/folder.py`` uses them.

``files`` lists the root, and a ``spec`` says how it is read; the user's ``keys`` fix parts of that.
By the spec, ``pairing`` finds the pairs, ``scan`` opens each, ``check`` accounts for every mask
value, and ``splits`` holds out whole ``groups``. The ``dataset`` then reads a pair's ``masks`` or
``shapes`` as ``labels``. A stored run finds its splits again by their ``records``.

What a spec leaves open is suggested: the files by ``layouts``, ``naming``, ``lists`` and
``unused``; the classes by ``suggest``, from the ``tables`` and the masks' ``values``.
"""
