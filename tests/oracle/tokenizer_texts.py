"""The text that the small tokenizers are trained on, and the strings that they are tested with."""

PROSE = """\
The miller's daughter said she'd grind the grain when the water rose, and they're still waiting.
A quern is two stones: the upper one turns, the lower one doesn't. It's slow, but it WORKS.
In 1987 the mill made 12345 sacks; in 2024, 1000000 (or so we've heard). I'll ask, I'm sure.
def grind(grain, speed=3):
    for stone in stones:
\t\treturn HTTPServer.parseURL("https://example.org/a/b") >= 0x1F  # done
Le café était déjà froid, Größe und Straße, mañana, żółw, Việt Nam.
Мельница мелет зерно. Ο μύλος αλέθει. 石臼で粉をひく。磨坊磨面粉。맷돌로 곡식을 간다.
الطاحونة تطحن الحبوب. הטחנה טוחנת. चक्की अनाज पीसती है। โม่หินบดข้าว
"""

SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"

HARD = [
    "",
    " ",
    "a",
    " the",
    "  the  mill   ",
    *PROSE.splitlines(keepends=True),
    "\n\n\nthe\n \n  \r\n\r\n\t the \n",
    " " * 37 + "a" * 41 + "\n" * 9 + "1" * 11,
    "".join(f"a {space}{space}b!{space} " for space in SPACES),
    "it's IT'S It'Ll they'RE 'tis o'd ''s it'\u017f it\u2019s",
    "camelCaseWord XMLHttp ABCdef \u01c5ungla a\u02b0B A\u4e2dB\u0301C",
    "1 12 123 1234 12345 a1b22 3.14 \u0663\u0664\u0665\u0666 \u00b2\u00bd\u2167 \uff11\uff12",
    "a  \U00011de0  \U00016ff4",
    "x//\n/y ...\n\n--> $5+^~|`<=> (a) [b] !?",
    # Marks: decomposed, out of order, alone, excluded from composition, and newer than Unicode 9.
    "cafe\u0301 Vie\u0302\u0323t \u0301a \u212b \u0958 \u0344 a\u0301\u0301\u0316 >\u0338",
    "a\u0301\u1dfa\u0316 \U00011935\U00011930 \U000105d2\u0307 \u0c15\u0c4d\u0c3c",
    "\u1106\u1162\u11ba\u1103\u1169\u11af \uac00\u11a8 \uac00\u11a7",
    "\U0001f600 \U0001f469\u200d\U0001f33e \U0001f1ee\U0001f1f8 1\ufe0f\u20e3\U0001f44d\U0001f3fd",
    "\x00 a\x00b \x04\x7f \ufffd \ue000 \U0010ffff \U00020000\U00020001",
    "\u2581the \u2581\u2581 \u0120the <0x41> <unk>",
    "<s>the mill</s>",
    "<s> the</s> <s></s>\n<s",
    "a <|end|><|end|>b <|end|>x <|end <|ending|>",
    "<think> the</think>\n\n<think>",
    "a \n<left> b <right>\t\u3000 c  <both>  <both>   d",
    "word a word words _word word\u0301 \u00e9word word-word 1word",
    "the two stones two  stones cafe\u0301! caf\u00e9!",
]

# BERT's tags, case, the longest word, and characters that Unicode 8 sorts otherwise.
HARD_FOR_BERT = [
    "[CLS]The[SEP] [MASK]s [mask] [UNK ##ing \u0130stanbul \u039c\u038e\u03a3 \u1e9e",
    "e" * 100 + " " + "\u00e9" * 101 + " " + "\u0435" * 100,
    "a\u166da a\u2e43a a\u1734a a\u07fda a\u0890a a\u00ada \uf900a\U0002b820a\U0002b920a",
]
