"""StableHLO text to programs and back.

Reading goes from text to a syntax tree (`reader`) to programs (`importer`); printing through `exporter` and `writer`.
"""

from canter.text import import_rules  # it fills in its table of rules
from canter.text.entry import parse_function, parse_module, parse_program, print_module, print_program
from canter.text.module import Func, Module
from canter.text.syntax import UNIT, Dictionary, Node, Number, Raw, Spelling
