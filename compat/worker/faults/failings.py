"""How a fault can end badly. Expectations quote these, and scripts print them, so they must not change."""

MIXED = "a stopped save loads as neither step"
LOST = "a stopped save loses the checkpoint before it"
UNSAID = "a save that did not fit on the disk reports success"
BLOCKED = "the save after a killed one fails"
NOT_BACK = "the save after a killed one does not come back"
UNNOTICED = "a damaged checkpoint loads with other values"
FATAL = "a damaged checkpoint crashes or hangs its load"
