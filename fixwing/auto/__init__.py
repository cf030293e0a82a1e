"""``model = "auto"``: finds the named model, with its options, that does a spec's job best within its budget.

``job`` says what is asked; ``candidates`` lists what might do it; ``validation`` scores one, and ``ranking`` compares
them; ``search`` runs the rounds; ``record`` is what the user is told.
"""
