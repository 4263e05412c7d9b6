"""The parts of ``data=folder``, in the order in which ``sets/folder.py`` uses them.

Files: ``layout`` lists them, ``patterns`` selects them and ``pairing`` gives each image its masks.
Where a user gave no patterns, ``detection`` proposes some from the ``series`` that the files form,
and ``reading`` takes one or stops. ``splits`` adds the ``lists``.

Labels: ``drawings`` numbers those that name their classes, such as ``polygons`` and ``coco``.
``survey`` opens every pair once. ``masks`` says what a file holds, ``encodings`` which aspect of it
is the label, and ``tables`` what the user calls the classes; from these ``classes`` decides the
``labels``, unless there are ``doubts``.

``holdout`` and ``groups`` make the seeded splits. All of them report to ``findings``.
"""
