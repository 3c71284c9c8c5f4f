# FORWARD
from compat.subjects.scenario_source import file_digest, import_path, imported_names, source_texts
