"""Heuristics that infer a column's role from its name."""

import re
from collections.abc import Sequence


def _split_tokens(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _split_pairs(text: str) -> list[tuple[str, ...]]:
    return [tuple(pair.split("/")) for pair in text.split()]


# The (sender, receiver) names of graph tools' exports, in order of precedence.
_END_PAIRS = _split_pairs(
    """source/target src/dst source/destination source/dest src/dest src/tgt src/trg
    source/sink from/to head/tail subject/object sender/receiver sender/recipient
    origin/destination origin/dest parent/child"""
)
_ROLE_PAIRS = _split_pairs("payer/payee caller/callee follower/followee citing/cited")
# These are ambiguous on their own, so they require a qualifier such as "id" or "node".
_QUALIFIED_END_PAIRS = _split_pairs("start/end out/in 1/2 a/b 0/1")
_LETTER_PAIRS = ({"u", "v"}, {"i", "j"}, {"a", "b"}, {"x", "y"}, {"s", "t"})
_SENDER_TOKENS, _RECEIVER_TOKENS = (frozenset(tokens) for tokens in zip(*_END_PAIRS, strict=True))
_END_TOKENS = _SENDER_TOKENS | _RECEIVER_TOKENS | _split_tokens("start end")

_ID_TOKENS = _split_tokens("id ids uuid guid suid key idx")
_GENERIC_TOKENS = _ID_TOKENS | _split_tokens("node vertex index name")
_PERSONS = _split_tokens(
    """user customer client member person player account employee author student teacher patient
    doctor actor reviewer visitor shopper buyer seller character"""
)
_ITEMS = _split_tokens(
    """item movie film product song track album artist playlist book article paper page post video
    game app ad course group tag category genre topic company business merchant store restaurant
    hotel venue order session device card drug disease gene protein word document doc job sku asin
    isbn anime recipe repo project team"""
)
# Roles of the second endpoint in a relation between nodes of one type.
_PERSON_ROLES = _split_tokens(
    """friend follower followee followed following contact manager boss mentor mentee payer payee
    caller callee rater ratee trustor trustee colleague coauthor winner loser"""
)
_ROLES = _split_tokens(
    "neighbor neighbour cited citing reference related similar other partner peer linked next"
)
_ABBREVIATIONS = {"uid": "userid", "iid": "itemid"}
# Nouns that identify nodes, as in `from_address`, unlike those in `from_date` or `src_port`.
_NODE_TOKENS = _PERSONS | _ITEMS | _split_tokens("address ip host url email airport station city")
_EDGE_TOKENS = _split_tokens("edge link row relationship rel transaction event")
_TIME_TOKENS = _split_tokens("time timestamp ts t date datetime unixts unixtime epoch created")
_TIME_QUALIFIERS = _split_tokens("at on unix utc ms event edge")


def tokenize_name(name: str) -> list[str]:
    """Split a name such as `userId`, `user_id` or `userid` into lowercase tokens."""
    raw_tokens = re.findall(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)
    vocabulary = _PERSONS | _ITEMS | _PERSON_ROLES | _END_TOKENS | _EDGE_TOKENS | _GENERIC_TOKENS
    tokens = []
    for token in map(str.lower, raw_tokens):
        token = _ABBREVIATIONS.get(token, token)
        has_id_suffix = token.endswith("id") and token[:-2] in vocabulary
        tokens += [token[:-2], "id"] if has_id_suffix else [token]
    return tokens


def find_end_pairs(names: Sequence[str]) -> list[list[str]]:
    """Return the conventional `[sender, receiver]` pairs in `names`, in order of precedence."""
    by_stem: dict[tuple[str, ...], tuple[str, bool]] = {}
    for name in names:
        tokens = tokenize_name(re.sub(r"(?<=_ID)\(.*\)$", "", name))  # Neo4j's `:END_ID(Movie)`
        stem = tuple(sorted(token for token in tokens if token not in _GENERIC_TOKENS))
        if stem not in by_stem or len(tokens) == 1:
            by_stem[stem] = name, len(tokens) > len(stem)
    pairs = [
        [by_stem[token,][0] for token in pair]
        for pair in (*_END_PAIRS, *_ROLE_PAIRS, *_QUALIFIED_END_PAIRS)
        if all((token,) in by_stem for token in pair)
        and (pair not in _QUALIFIED_END_PAIRS or all(by_stem[token,][1] for token in pair))
    ]
    for noun in dict.fromkeys(token for stem in by_stem for token in stem if token in _NODE_TOKENS):
        keys = ([tuple(sorted((token, noun))) for token in pair] for pair in _END_PAIRS)
        pairs += [[by_stem[k][0] for k in key] for key in keys if set(key) <= set(by_stem)]
    return pairs


def is_reversed(first: str, second: str) -> bool:
    """Return whether the names mark `first` as the receiver or `second` as the sender."""
    first_tokens, second_tokens = (set(tokenize_name(name)) for name in (first, second))
    if first_tokens & _SENDER_TOKENS or second_tokens & _RECEIVER_TOKENS:
        return False
    return bool(first_tokens & _RECEIVER_TOKENS or second_tokens & _SENDER_TOKENS)


def is_same_kind(first: str, second: str) -> bool | None:
    """Return whether two id columns name the same entity type, or `None` if unknown."""
    if {first.lower(), second.lower()} in _LETTER_PAIRS:
        return True
    if all("_ID(" in name for name in (first, second)):  # Neo4j's id spaces
        return first.partition("(")[2] == second.partition("(")[2]
    stems = [_get_stem(name) for name in (first, second)]
    if stems[0] == stems[1]:
        return True
    nouns = [stem & (_PERSONS | _ITEMS) for stem in stems]
    if all(nouns) and nouns[0] != nouns[1]:
        return False
    if (stems[0] | stems[1]) & _PERSON_ROLES:
        return not (nouns[0] | nouns[1]) & _ITEMS
    return True if (stems[0] | stems[1]) & _ROLES else None


def is_entity_id(name: str) -> bool:
    """Return whether `name` is like `shopId`, and not a role such as `lender_id`."""
    is_role = any(re.search("(er|ee|or|ed|ing)$", token) for token in _get_stem(name) - _PERSONS)
    return is_id(name) and bool(_get_stem(name)) and not is_role


def is_node_name(name: str) -> bool:
    """Return whether `name` has only entity or role tokens, and so is unlikely to be an id."""
    return _get_stem(name) <= _PERSONS | _ITEMS | _PERSON_ROLES | _ROLES


def is_id(name: str) -> bool:
    """Return whether `name` is that of an identifier, such as `facebook_id` or `index`."""
    tokens = tokenize_name(name)
    is_counter = name == "#" or tokens in (["index"], ["row"], ["level", "0"])
    return is_counter or bool(tokens and (tokens[-1] in _ID_TOKENS or tokens[0] == "id"))


def is_serial_number(name: str) -> bool:
    """Return whether `name` is like `account_number`, which may be an id or a quantity."""
    return tokenize_name(name)[-1:] in (["number"], ["no"], ["nr"], ["code"], ["index"], ["name"])


def is_edge_id(name: str) -> bool:
    """Return whether `name` denotes an edge identifier, such as `id` or `edge_id`."""
    tokens = set(tokenize_name(name))
    vocabulary = _EDGE_TOKENS | _ID_TOKENS | {"index", "number", "no", "nr"}
    return (is_id(name) or is_serial_number(name)) and tokens <= vocabulary


def is_time(name: str) -> bool:
    """Return whether `name` is like `time`, `ts` or `created_at`."""
    tokens = set(tokenize_name(name))
    return bool(tokens & _TIME_TOKENS) and tokens <= _TIME_TOKENS | _TIME_QUALIFIERS


def has_time_token(name: str) -> bool:
    """Return whether `name` is like `sent_at`, `InvoiceDate` or `unixReviewTime`."""
    return bool(set(tokenize_name(name)) & (_TIME_TOKENS | {"at", "on", "dt", "when", "stamp"}))


def is_positional(name: str) -> bool:
    """Return whether `name` is a column number, as generated for a file without a header."""
    return bool(re.fullmatch(r"(column )?\d+", name))


def _get_stem(name: str) -> set[str]:
    """Return the tokens of `name` that denote the entity type."""
    tokens = tokenize_name(name)
    if len(tokens) > 1 and (tokens[-1].isdigit() or len(tokens[-1]) == 1):  # `user_a`, `gene2`
        tokens.pop()
    stem = {token for token in tokens if not token.isdigit()} - _GENERIC_TOKENS - _END_TOKENS
    return {token[:-1] if token[:-1] in _PERSONS | _ITEMS else token for token in stem}
