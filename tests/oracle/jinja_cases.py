"""Small templates that cover the language, for chat_templates.py. Each sees CONTEXT."""

CONTEXT = {
    "name": "Zoë",
    "padded": " \t\u00a0a b\u3000\n",
    "odd": 'it\'s "q" \\ \n\t\x01\x7f é\u200b日本😀',
    "numbers": [3, 1, 2, 3],
    "nothing": None,
    "reals": [0.1, 1.0, -2.5, 1e16, 1e15, 1e-5, 0.0001, 123456.789],
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 4, "pet": {"kind": "dog"}, "admin": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}},
    ],
    "table": {"b": 1, "C": [], "a": {"x": [1, None, True], "y": {}}, "items": "mine"},
}

WHITE_SPACE = [
    "",
    "a\n",
    "a\n\n",
    "a\r\nb\rc{{ 'd\r\ne' }}",
    "{ a } {",
    "  {% if true %}\n  a\n  {% endif %}\n  b",
    "a  {% if true %}b{% endif %}  \nc",
    "{{ 1 }}  {% if true %}a{% endif %}",
    "{% if true %}\n\t {% if true %}a{% endif %}{% endif %}",
    "  {{ 1 }}\n  {{ 2 }}\n\n",
    "a \n {%- if true -%} \n b \n {%- endif -%} \n c",
    "a\u00a0 {{- 1 -}} \u3000\nb {{+ 2 }}",
    "a\n  {%+ if true +%}\nb{% endif %}",
    "a\n  {# note #}\nb {#- note -#} c\n  {#+ note +#}\nd{##}e{#-#} f",
    "{# {{ never }} {% if %} #}a",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb",
    "a {%- raw -%} {# b #} {%- endraw -%} c",
]

# Each is printed between {{ and }}.
EXPRESSIONS = [
    r"""'a' "b" 'c\n\t\\\'\"', '\x41\u00e9\U0001F600\101\0', '\q', '}}', '%}'""",
    "1_000, 1.5, 1e3, 2.5E-3, true, True, none, None, false",
    "[], [1,], (), (1,), (1), (1, 2), {}, {'a': {'b': 1}}, {1: 2, 1.0: 3, 'k': none,}",
    'reals, table, [odd], ["it\'s"], [\'say "x"\'], [missing]',
    "1 + 2 * 3, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7 / 2, 4 / 2, 10 - 2 - 3, +1, - - 1, true + true",
    "7 // 2, -7 // 2, 7 // -2, 7 % 3, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2, 1 // 0.1, 0.1 + 0.2",
    "'a' ~ 1 ~ none ~ missing ~ [1], 1 ~ 2 * 3, 'a' + 'b' ~ 1, 'a' + ' b ' | trim + 'c'",
    "'ab' * 2, 2 * [1], 'a' * -1, [] * 9, [1] + [2], (1,) + (2,)",
    "1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, true == 1, '1' == 1, 'a' <= 'B', 'é' > 'z', 2 >= 2, 1 != 1",
    "[1, 2] < [1, 3], [1] < [1, 0], [1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}",
    "missing == missing, missing == none, none == none, missing != ''",
    "'o' in name, '' in name, 4 not in numbers, 'b' in table, 1 in missing, not 1 in numbers",
    "0 or 'a', 1 and 'b', '' and 1, [] or {}, not [], not not 0.0, true or missing.x",
    "'a' if true else 'b', 'a' if 0 else 'b' if 0 else 'c', ('a' if false) is defined",
    "numbers[0], numbers[-1], numbers[9], numbers[-9], numbers.1, name[2], name[-1], [[1]].0.0",
    "table.a.x[2], table['b'], table.zzz, table['items'], table.items is callable, table[0]",
    "people[0]['items'] is callable, nothing.x, nothing[0], name.x, name['upper']()",
    "numbers[1:], numbers[:-1], numbers[::-1], numbers[::2], numbers[5:], numbers[-9:2]",
    "numbers[3:0:-2], numbers[9::-1], numbers[:-9:-1], numbers[2:1], numbers[::9], numbers[:]",
    "name[1:], name[::-1], name[:-1], name[2:1], 'a日本語😀'[1::2], (1, 2, 3)[1:]",
    "padded.strip(), padded.lstrip(), padded.rstrip(), 'éaéb'.strip('béa'), 'xxaxx'.lstrip('x')",
    "'a,b,,c'.split(','), 'a,b,c'.split(',', 1), ''.split(','), 'aXYb'.split(sep='XY')",
    "padded.split(), ' a b c '.split(none, 1), ''.split(), ' a b cé '.rsplit(none, 1)",
    "'a,b,c'.rsplit(',', 1), ',a,'.rsplit(','), 'aaa'.rsplit('aa'), 'a'.split('a', 0)",
    r"'a\nb\r\n\nc\u2028d\n'.splitlines(), 'a\r\nb'.splitlines(true), ''.splitlines()",
    "name.startswith('Z'), name.endswith(('x', 'ë')), name.startswith('o', 1), name.endswith('o')",
    "name.removeprefix('Z'), name.removesuffix('ë'), name.removeprefix('x')",
    "'éab ab'.find('ab'), 'éab ab'.rfind('ab'), 'éab ab'.find('ab', 2), name.find('x')",
    "'aaaa'.count('aa'), name.count(''), ' '.isspace(), ''.isspace(), padded.isspace()",
    "'aaa'.replace('a', 'bb', 2), name.replace('', '-'), 'a1' | replace(1, 2), ''.replace('', 'x')",
    "'straße ﬁn é'.upper(), 'ÉİД'.lower(), 'éA b'.capitalize(), \"it's a-b 1x\".title()",
    "\"it's a-b (cD)\" | title, 'aB' | capitalize, none | upper, 'A' | lower, missing | upper",
    "'-'.join(['a', 'b']), ''.join(table), '{} {}'.format(1, 'a')",
    "'{1}{0}{{{k}}}'.format(1, 2, k=3)",
    "'%s is %d%%' % (name, 2.9), '%r' % name, '%s' % [1], '%s-%s' | format(1, 2)",
    "table.get('b'), table.get('z'), table.get('z', 0), table.keys() | list, table.values() | list",
    "people[0].items() | list, numbers.count(3), numbers.index(2)",
    "padded | trim, 'xax' | trim('x'), 5 | trim, '<a b=\"&\">\\'' | e ~ ''",
    r"'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true)",
    "name | length, table | count, missing | length, name | list, table | list, missing | list",
    "numbers | first, numbers | last, name | last, table | first, [] | first is defined",
    "numbers | reverse | list, name | reverse, table | items | first, missing | items | list",
    "numbers | join, numbers | join(', ')",
    "people | join('/', attribute='pet.kind'), name | join('.')",
    "numbers | sum, people | sum('age', 1), numbers | min, people | max(attribute='age'), [] | max",
    "numbers | sort, numbers | sort(true), ['b', 'C', 'a'] | sort, ['b', 'C'] | sort(false, true)",
    "people | sort(attribute='age', reverse=true) | map(attribute='name') | list",
    "people | sort(attribute='absent') | map(attribute='name') | list",
    "table | dictsort | map('first') | join, table | dictsort(true) | map('first') | join",
    "{'a': 2, 'b': 1} | dictsort(by='value'), {'a': 1, 'b': 2} | dictsort(reverse=true)",
    "numbers | unique | list, ['a', 'A'] | unique | list, people | unique(attribute='age') | list",
    "people | map(attribute='admin', default='no') | list",
    "['ab'] | map('replace', 'a', 'c') | list",
    "[[1, 2]] | map(attribute='1') | list, nothing | map('upper') | list, nothing | select | list",
    "[0, 1, ''] | select | list, numbers | reject('odd') | list, numbers | select('>', 1) | list",
    "people | selectattr('admin') | list | length, people | rejectattr('age', 'in', [30]) | first",
    "people | selectattr('pet.kind', 'equalto', 'cat') | map(attribute='name') | join",
    "'generators are true' if [] | select else 'no', [] | select is sequence",
    "missing | default('a'), none | default('a'), '' | d('a', true), missing | default",
    "'12' | int, ' -3.9 ' | int, 'x' | int, 'x' | int(7), 2.9 | int, true | int, none | int",
    "'1e2' | float, 2 | float, 'x' | float, -3 | abs, -1.5 | abs, '+4' | int",
    "2.5 | round, 2.675 | round(2), 3 | round",
    "2.11 | round(1, 'ceil'), 2.9 | round(method='floor')",
    "1 | string, [1] | string, 'a' | safe | length",
    "table | tojson ~ reals | tojson ~ odd | tojson ~ (1, none) | tojson",
    "table | tojson(indent=2) ~ [1] | tojson(indent=0) ~ [1] | tojson(indent='\t')",
    "table | tojson(sort_keys=true, separators=(',', ':')) ~ odd | tojson(ensure_ascii=true)",
    "{2: 1, none: 2, true: 3, 1.5: 4} | tojson",
    "4 is even, 4 is odd, 9 is divisibleby 3, 9 is divisibleby(2), 1 is not in [1], 1 is eq 1",
    "1 is ne 1, 1 is lt 2, 2 is le 2, 1 is gt 2, 1 is ge 1, 1 is lessthan 1, 2 is greaterthan 1",
    "'ab' is lower, 'Ab' is lower, 'A1' is upper, '1' is upper",
    "1 is sameas true, none is sameas none",
    "numbers is sameas numbers, numbers is sameas(numbers | list), name is string and 1 is number",
    "range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, range(0) | list",
    "dict(a=1), dict(table, b=2).b, dict([('a', 1)]), namespace({'a': 1}, b=2).a",
    "strftime_now('%d %b %Y|%Y-%m-%d %H:%M|%A %B'), strftime_now(''), strftime_now is defined",
]

TYPE_TESTS = [
    "{% for v in [missing, none, true, false, 0, 1.5, 'a', [], (), {}, range] %}"
    f"{{{{ v is {test} }}}} {{% endfor %}}"
    for test in [
        *["defined", "undefined", "none", "boolean", "true", "false", "integer", "float"],
        *["number", "string", "mapping", "iterable", "sequence", "callable"],
    ]
]

STATEMENTS = [
    "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1 %}b{% elif n == 2 %}c{% else %}d"
    "{% endif %}{% endfor %}",
    "{% for c in name %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, "
    "loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for n in numbers if n > 1 %}{{ n }}/{{ loop.length }}{{ ',' if not loop.last }}"
    "{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for n in numbers if not ns.done %}{{ n }}"
    "{% set ns.done = n == 1 %}{% endfor %}",
    "{% for k in table %}{{ k }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c, a }}"
    "{% endfor %}",
    "{% for n in missing %}a{% else %}b{% endfor %}{% for n in 1, 2 %}a{% else %}b{% endfor %}",
    "{% for n in [1] %}{% break %}{% else %}else{% endfor %}",
    "{% for n in range(9) %}{% if n is odd %}{% continue %}{% endif %}"
    "{% if n > 4 %}{% break %}{% endif %}{{ n }}{% endfor %}",
    "{% for a in 'xy' %}{% for b in 'pq' %}{{ loop.index }}{% break %}{% endfor %}"
    "{{ loop.index }}{% endfor %}{{ loop is defined }}{{ a is defined }}",
    "{% set x = 0 %}{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set name = name ~ '!' %}{{ name }}",
    "{% set a, b = 1, 2 %}{% set a, b = b, a %}{% set c = a, b %}{{ c }}",
    "{% set ns = namespace(sum=0) %}{% for n in numbers %}{% set ns.sum = ns.sum + n %}"
    "{% endfor %}{% set ns.self = ns %}{{ ns.self['sum'] }}{{ ns.other is defined }}",
    "{% set x %} a{% set y = 1 %}{{ y }} {% endset %}[{{ x }}]{{ y is defined }}",
    "{% set x | trim | upper %} a {% endset %}{{ x }}{% filter replace('a', 'b') | upper %}"
    "a{{ name }}{% endfilter %}",
    "{% with a = 1, name = name ~ 2 %}{{ a }}{{ name }}{% endwith %}{{ a }}{{ name }}",
    "{% generation %}\n{% set x = 1 %}{{ name }}{% endgeneration %}\n{{ x }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, c=3) }}{{ m(b=2, a=1) }}{{ m() }}{{ m(1, missing) }}{{ m(1) | length }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
    "{% macro m() %}{{ late }}{{ n is defined }}{% set late = 2 %}{% endmacro %}{% set late = 1 %}"
    "{% for n in [1] %}{{ m() }}{% endfor %}{{ late }}",
    "{% for n in 'ab' %}{% macro m() %}{{ n }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% macro m(t) %}<{{ t }}{{ caller(2) }}>{% endmacro %}{% call(n) m(1) %}{{ n }}{% endcall %}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}a",
    "{{ " + " + ".join(["'a'"] * 150) + " }}",
]

# Jinja refuses each of these.
ERRORS = [
    *(
        "{{ " + expression + " }}"
        for expression in [
            *["", "1 +", "(1", "[1", "{1}", "'a", "a b", "a.", "a[]", "$", r"'\x4'", "f(1=2)"],
            *["missing.x", "missing[0]", "missing()", "missing + 1", "missing | tojson", "-name"],
            *["1 / 0", "1 % 0", "'a' + 1", "[1] + 'a'", "1 < 'a'", "1 in 'a'", "1 in none"],
            *["none | length", "nothing[1:]", "numbers[::0]", "name.split('')", "[1, 'a'] | sort"],
            *[
                "numbers.append(1)",
                "table.update({})",
                "name()",
                "numbers.index(9)",
                "1 | items | list",
            ],
            *["1 | nope", "1 is nope", "range(0, 1, 0)", "range(100001)", "''.join([1])"],
            *["'%s %s' % 1", "'%s' % (1, 2)", "'{} {}'.format(1)", "'{'.format()"],
            "raise_exception('no')",
        ]
    ),
    *["{{ 1", "{% if 1", "{# a", "{% raw %}a", "{% if 1 %}", "{% endif %}", "{% nope %}", "{% %}"],
    "{% for a in [1] %}{% endif %}",
    "{% break %}",
    "{% for a in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% for a, b in [(1, 2, 3)] %}{% endfor %}",
    "{% set table.b = 1 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=1) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=1) }}",
    "{% include 'other' %}",
]

VALID = WHITE_SPACE + ["{{ " + e + " }}" for e in EXPRESSIONS] + TYPE_TESTS + STATEMENTS
