# FORWARD
from compat.report.words import basis_of as basis_of
from compat.report.words import basis_sentence as basis_sentence
from compat.report.words import cure_sentences as cure_sentences
from compat.report.words import measured_with as measured_with
from compat.findings.known import workaround_of as workaround_of
from compat.report.words import result_line as result_line
from compat.report.words import resemblance_lines as resemblance_lines
from compat.report.words import answer_sentence as sentence
