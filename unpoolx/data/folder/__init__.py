"""The parts of ``data=folder``, in the order in which ``sets/folder.py`` uses them.

``layout`` and ``lists`` find the splits, ``pairing`` gives each image its mask, and ``survey``
opens every pair once. ``masks`` says what a file holds, ``encodings`` which aspect of it is the
label, and ``tables`` what the user calls the classes; from these ``classes`` decides the
``labels``. ``holdout`` makes the seeded split. All of them report to ``findings``.
"""
