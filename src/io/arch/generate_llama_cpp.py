#!/usr/bin/env python3
"""Writes llama_cpp.inc: what llama.cpp does with each matrix of each architecture.

It reads the source, because no set of test models takes every branch of every graph. A loader
says which member of the model holds each tensor. Each mention of that member is then followed,
through variables and the parameters of helpers, to the operations that receive it. Whatever
cannot be followed counts against the tensor, so a mistake here leaves a matrix in floats.
tests/readers/llama_cpp.py checks the result by running llama.cpp.
"""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# Where a tensor can end up, by function and argument. Any other place is named by its source.
SCALED, PRODUCT, ROWS, SCALE = "scaled product", "product", "rows", "scale of a product"
OPERATIONS = {
    ("build_lora_mm", 0): SCALED,
    ("build_lora_mm", 2): SCALE,
    ("build_lora_mm_id", 0): SCALED,
    ("ggml_mul_mat", 1): PRODUCT,
    ("ggml_mul_mat_id", 1): PRODUCT,
    ("ggml_get_rows", 1): ROWS,
}
# These take a tensor and do not compute with it.
BLIND = {"if", "GGML_ASSERT", "GGML_UNUSED", "ggml_nelements", "ggml_n_dims", "find", "count"}
BLIND |= {"get_weight", "set_acc", "build_lookup", "llama_prefetch_rows"}
# One member holds a bias for build_qkv, and a matrix in the models that never get there.
BIASES = {("build_qkv", "wq_b"), ("build_qkv", "wk_b"), ("build_qkv", "wv_b")}
# Uses that are not followed and are harmless, by tensor and file. Gemma 3n views the first row and
# casts it to floats. DFlash returns its own table or its target's, for get_rows and for a product.
HARMLESS = {
    ("per_layer_token_embd", "gemma3n.cpp"),
    ("token_embd", "dflash.cpp"),
    ("output", "dflash.cpp"),
}
# Lists that most rows would repeat.
MACROS = {
    "ATTENTION": "attn_k attn_output attn_q attn_qkv attn_v",
    "FFN": "ffn_down ffn_gate ffn_up",
    "EXPERTS": "ffn_down_exps ffn_gate_exps ffn_up_exps",
    "SHARED": "ffn_down_shexp ffn_gate_shexp ffn_up_shexp",
}
# A name is conventional if so many architectures multiply by it, and none does anything else.
CONVENTION = 3

PREFACE = """\
// Do not edit. There is one row for each general.architecture, in strcmp's order. A word is a
// tensor's name without ".weight" and without its "blk.N." or "N.".
//   scaled    The loader takes X.scale, and every graph applies it. Not so in the last
//             nextn_predict_layers layers, where it refuses X.scale.
//   unscaled  Only multiplied by, or looked up by row. It may be quantized, with no X.scale.
//   floats    Used in some other way, or not known to be used. It must stay as it is.
"""

TOKEN = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|^[ \t]*\#(?:.*\\\n)*.*
    |("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|\w+|::|->|&&|\|\||[=!<>]=|\S)""",
    re.MULTILINE | re.VERBOSE,
)


class Code:
    """Tokens, with their brackets paired."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.partner: dict[int, int] = {}
        self.inside: list[int] = []  # the innermost bracket that is open at each token
        self.places: dict[str, list[int]] = defaultdict(list)
        opened = [-1]
        for at, word in enumerate(words):
            if word in (")", "]", "}"):
                start = opened.pop()
                self.partner |= {at: start, start: at}
            self.inside.append(opened[-1])
            self.places[word].append(at)
            if word in ("(", "[", "{"):
                opened.append(at)

    def __getitem__(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def find(self, word: str) -> list[int]:
        return self.places.get(word, [])

    def items(self, bracket: int) -> list[range]:
        """What the commas separate, in the bracket that opens there."""
        end = self.partner[bracket]
        commas = [
            at for at in range(bracket, end) if self[at] == "," and self.inside[at] == bracket
        ]
        edges = [bracket, *commas, end]
        return [range(a + 1, b) for a, b in zip(edges, edges[1:], strict=False) if b > a + 1]

    def text(self, span: range) -> str:
        return " ".join(self.words[span.start : span.stop])

    def name_before(self, at: int) -> int:
        """The last name of the expression that ends before `at`: b, for a.b[i]."""
        while self[at - 1] == "]":
            at = self.partner[at - 1]
        return at - 1

    def parameters(self, bracket: int) -> list[str]:
        return [self.text(item).split(" = ")[0].split()[-1] for item in self.items(bracket)]

    def lambdas(self) -> Iterator[tuple[str, list[str], range]]:
        """The name, parameters and body of each `name = [...](...) {...}`."""
        for capture in self.find("["):
            if self[capture - 1] == "=" and self[self.partner[capture] + 1] == "(":
                start = self.words.index("{", self.partner[capture])
                parameters = self.parameters(self.partner[capture] + 1)
                yield self[capture - 2], parameters, range(start, self.partner[start])

    def is_member(self, at: int) -> bool:
        return self[at - 1] in (".", "->")


@dataclass(eq=False)
class Function:
    file: str
    scope: list[str]  # the classes that qualify its name, outermost first
    name: str
    parameters: list[str]
    body: Code

    @cached_property
    def calls(self) -> set[str]:
        return {self.body[at - 1] for bracket in "(<" for at in self.body.find(bracket)}

    @property
    def sees_model(self) -> bool:
        """Whether it names the model's members without an object."""
        return len(self.scope) == 1 and self.scope[0].startswith("llama_model_")


def functions_of(path: Path) -> Iterator[Function]:
    code = Code([word for word in TOKEN.findall(path.read_text()) if word])
    classes: dict[int, str] = {}
    at = 0
    while code[at]:
        if code[at] in ("struct", "class") and code[at + 2] in ("{", ":"):
            classes[code.words.index("{", at)] = code[at + 1]
        if code[at] != "(":
            at += 1
            continue
        start = code.partner[at] + 1
        while code[start] in ("const", "override", "noexcept"):
            start += 1
        end = start
        if code[start] == ":":  # a constructor's initializers
            while code[end] and not (code[end] == "{" and code[end - 1] in (")", "}")):
                end = code.partner.get(end, end) + 1
        if code[end] != "{":
            at = start
            continue
        end = code.partner[end] + 1
        head = re.sub(r" < [^<>]* >", "", code.text(range(max(at - 16, 0), at)))
        *scope, name = re.findall(r"(?:\w+ :: )*\S+$", head)[0].split(" :: ")
        outer = code.inside[at]
        while outer in classes:
            scope, outer = [classes[outer], *scope], code.inside[outer]
        yield Function(path.name, scope, name, code.parameters(at), Code(code.words[start:end]))
        at = end


class Flow:
    """Follows tensors through a set of functions."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.functions = list(functions)
        self.seen: set[tuple[Function, int]] = set()

    def uses(self, members: Iterable[str]) -> set[str]:
        self.seen = set()
        return {use for member in members for use in self.member(member)}

    def mentions(self, member: str) -> Iterator[tuple[Function, int]]:
        for function in self.functions:
            for at in function.body.find(member):
                held = function.body.is_member(at) or function.sees_model
                if held and (function.name, member) not in BIASES:
                    yield function, at

    def member(self, name: str) -> Iterator[str]:
        for function, at in self.mentions(name):
            yield from self.value(function, at)

    def variable(self, function: Function, name: str, span: range) -> Iterator[str]:
        for at in function.body.find(name):
            if at in span and not function.body.is_member(at):
                yield from self.value(function, at)

    def value(self, function: Function, at: int) -> Iterator[str]:
        """The uses of the expression whose last token, subscripts aside, is at `at`."""
        code = function.body
        if (function, at) in self.seen:
            return
        self.seen.add((function, at))
        after = at + 1
        while code[after] == "[":
            after = code.partner[after] + 1
        if code[after] in ("=", "?", "&&", "||", "==", "!=", "(", "."):
            return
        if code[after] == "->" and code[after + 1] in ("ne", "nb", "type", "name", "buffer"):
            return

        bracket = code.inside[at]
        before = at - 1
        while before > bracket and code[before] not in (",", ";", "=", "return", "}"):
            before = min(before, code.partner.get(before, before)) - 1
        lead = [code[i] for i in range(before + 1, at) if code.inside[i] == bracket]
        if "?" not in lead and {"!", "&&", "||", "==", "!="} & set(lead):
            return

        if code[after] == "->" or "&" in lead:
            pass
        elif code[before] == "=":
            target = code.name_before(before)
            if code.is_member(target) or (function.sees_model and code[target - 1] != "*"):
                yield from self.member(code[target])
            else:
                declared = code[target - 1] in ("*", "&", "auto", "const")
                end = code.partner.get(bracket, 0) if declared and code[bracket] == "{" else None
                yield from self.variable(function, code[target], range(at, end or len(code.words)))
            return
        elif code[bracket] == "(" and code[before] != "return":
            if code[bracket - 1].isidentifier() and code[bracket - 1] != "return":
                yield from self.argument(function, bracket, at)
            else:
                yield from self.value(function, code.partner[bracket])
            return
        elif code[bracket] == "{" and code[code.inside[bracket] - 1] in BLIND - {"if"}:
            return
        yield f"{function.file}: {code.text(range(max(before - 2, 0), after + 1))}"

    def argument(self, caller: Function, bracket: int, at: int) -> Iterator[str]:
        code = caller.body
        name, arguments = code[bracket - 1], code.items(bracket)
        index = next(i for i, argument in enumerate(arguments) if at in argument)
        if name in BLIND:
            return
        if (name, index) in OPERATIONS:
            yield OPERATIONS[name, index]
            return
        targets = [(caller, names, body) for n, names, body in code.lambdas() if n == name] or [
            (f, f.parameters, range(len(f.body.words)))
            for f in self.functions
            if f.name == name and len(arguments) <= len(f.parameters)
        ]
        # Of overloads, take those where most arguments bear their parameter's name, as il does.
        # build_moe_ffn's are told apart by where the kind of activation stands.
        texts = [re.sub(r"^LLM_FFN_\w+$", "type_op", code.text(span)) for span in arguments]
        fits = [sum(map(str.__eq__, texts, parameters)) for _, parameters, _ in targets]
        for (callee, parameters, body), fit in zip(targets, fits, strict=True):
            if fit == max(fits):
                yield from self.variable(callee, parameters[index], body)
        if not targets:
            yield f"{caller.file}: {name}"


@dataclass(frozen=True)
class Load:
    """One call of create_tensor."""

    tensor: str  # its LLM_TENSOR_ constant
    suffix: str
    member: str
    shape: tuple[str, ...]


def bindings(code: Code, at: int) -> list[dict[str, str]]:
    """The arguments of each call of the lambda around `at`, by parameter and last name."""
    for name, parameters, body in reversed(list(code.lambdas())):
        if at in body:
            calls = [code.items(call + 1) for call in code.find(name) if code[call + 1] == "("]
            names = [[code[argument.stop - 1] for argument in call] for call in calls]
            return [dict(zip(parameters, call, strict=False)) for call in names]
    return [{}]


def loads_of(function: Function) -> Iterator[Load]:
    code = function.body
    for at in code.find("create_tensor"):
        name, shape, *_ = code.items(at + 1)
        if len(name) == 1:  # a variable, so its definition
            name = range(code.find(code[name.start])[0] + 2, at)
        found = re.match(r'tn \( (\w+)(?: , "(\w+)")?', code.text(name))
        if not found or code[shape.start] != "{":
            continue
        member = code[code.name_before(at - 1)] if code[at - 1] == "=" else ""
        sizes = tuple(code.text(size).removesuffix("_") for size in code.items(shape.start))
        for bound in bindings(code, at):
            tensor = bound.get(found[1], found[1])
            if tensor.startswith("LLM_TENSOR_"):
                yield Load(tensor, found[2] or "", bound.get(member, member), sizes)


class Source:
    def __init__(self, root: Path) -> None:
        src = root / "src"
        tables = (src / "llama-arch.cpp").read_text()
        names = dict(re.findall(r'\{\s*(LLM_\w+),\s*"([^"]+)"\s*\}', tables))
        self.tensors = {key: name for key, name in names.items() if key.startswith("LLM_TENSOR_")}

        self.classes: dict[str, str] = {}  # by general.architecture
        mapping = r"((?:case LLM_ARCH_\w+:\s*)+)return new (llama_model_\w+)"
        for cases, model in re.findall(mapping, (src / "llama-model.cpp").read_text()):
            self.classes |= {names[key]: model for key in re.findall(r"LLM_ARCH_\w+", cases)}

        header = re.sub(r"//.*", "", (src / "models/models.h").read_text())
        pattern = r"^struct (llama_model_\w+) : public (\w+) \{(.*?)^\};"
        found = re.findall(pattern, header, re.MULTILINE | re.DOTALL)
        self.bases: dict[str, str] = {model: base for model, base, _ in found}
        self.declarations: dict[str, str] = {model: body for model, _, body in found}

        files = [*sorted((src / "models").iterdir()), src / "llama-graph.cpp"]
        self.functions = [function for path in files for function in functions_of(path)]
        base = [f for f in functions_of(src / "llama-model.cpp") if f.scope == ["llama_model_base"]]
        self.functions += [f for f in base if f.name.startswith("create_tensor_")]
        # After an architecture's own loader, this one asks for the scales of certain members.
        common = next(f for f in base if f.name == "load_tensors")
        pattern = r"if \( ! layer [\w. ]+ && layer [\w. ]*\. (\w+) \) \{ layer [\w. ]*\. (\w+) = "
        pattern += r'create_tensor \( tn \( (\w+) , "scale" , i \) , \{ (\w+) \}'
        self.scales = {
            (tensor, member): Load(tensor, "scale", scale, (size,))
            for member, scale, tensor, size in re.findall(pattern, " ".join(common.body.words))
        }
        for load in loads_of(common):
            if (load.tensor, load.suffix) == ("LLM_TENSOR_OUTPUT", "scale"):
                self.scales[load.tensor, "output"] = load

    def word(self, tensor: str) -> str:
        return re.sub(r"(blk\.)?%d\.", "", self.tensors[tensor])

    def ancestry(self, model: str) -> list[str]:
        return [model, *self.ancestry(self.bases[model])] if model in self.bases else []

    def reach(self, roots: list[Function], classes: set[str]) -> list[Function]:
        """The roots, and all that they may call in their files, those classes and shared code."""
        found = list(roots)
        by_name = defaultdict(list)
        for function in self.functions:
            by_name[function.name].append(function)
        for caller in found:
            for callee in (f for name in sorted(caller.calls) for f in by_name.get(name, [])):
                owner = callee.scope[0] if callee.scope else ""
                shared = owner.startswith("llm_") or owner == "llama_model_base"
                visible = shared or owner in classes or callee.file == caller.file
                if visible and callee not in found:
                    found.append(callee)
        return found

    def loader(self, model: str) -> list[Function]:
        for owner in self.ancestry(model):
            own = [f for f in self.functions if (f.scope, f.name) == ([owner], "load_arch_tensors")]
            if own:
                return self.reach(own, set(self.ancestry(model)))
        sys.exit(f"{model} has no loader")

    def graphs(self, model: str) -> list[Function]:
        classes = [model]
        for owner in classes:
            named = re.findall(r"llama_model_\w+", self.declarations[owner] + self.bases[owner])
            classes += sorted(set(named) & set(self.bases) - set(classes))
        own = [f for f in self.functions if f.scope and f.scope[0] in classes]
        return self.reach([f for f in own if not f.name.startswith("load_arch_")], set(classes))


def takes_scale(weights: list[Load], scales: list[Load | None], flow: Flow) -> bool:
    """Whether each weight has a scale of the right size that only goes where the weight goes."""
    for weight, scale in zip(weights, scales, strict=True):
        if not scale or scale.shape != (weight.shape[2:] or ("1",)):
            return False
        if flow.uses([scale.member]) - {SCALE}:
            return False
        for function, at in flow.mentions(scale.member):
            code, bracket = function.body, function.body.inside[at]
            if code[bracket] == "(" and code[bracket - 1] not in BLIND:
                call = code.words[bracket : code.partner[bracket]]
                if not any(other.member in call for other in weights):
                    return False
    return True


Row = dict[str, tuple[str, set[str]]]  # for each matrix, the list that it belongs in, and its uses


def classify(source: Source, model: str) -> Row:
    loader = source.loader(model)
    flow = Flow(dict.fromkeys(loader + source.graphs(model)))
    loads = [load for function in loader for load in loads_of(function)]
    own_scales = {load.tensor: load for load in loads if load.suffix == "scale"}
    weights = defaultdict(list)
    for load in loads:
        if load.suffix == "weight" and not source.word(load.tensor).endswith("%d"):
            weights[source.word(load.tensor)].append(load)

    # A tensor that is loaded in some way that loads_of does not understand.
    named = {word for function in loader for word in function.body.words} & set(source.tensors)
    unknown = named - {load.tensor for load in loads}
    result = {source.word(tensor): ("floats", {"unknown loader"}) for tensor in unknown}
    for word, group in weights.items():
        if len({source.tensors[load.tensor] for load in group}) > 1:
            sys.exit(f"{model}: {word} would stand for two tensors")
        if all(len(load.shape) < 2 for load in group):
            continue
        held = [load for load in group if load.member]
        uses = flow.uses(load.member for load in held)
        uses = {PRODUCT if (word, use.split(":")[0]) in HARMLESS else use for use in uses}
        scales = [own_scales.get(w.tensor) or source.scales.get((w.tensor, w.member)) for w in held]
        if not uses or uses - {SCALED, PRODUCT, ROWS}:
            result[word] = "floats", uses
        elif word.startswith("nextn."):  # skipped by default, and then its scale is refused
            result[word] = "unscaled", uses
        elif uses == {SCALED} and takes_scale(held, scales, flow):
            result[word] = "scaled", uses
        else:
            result[word] = "unscaled", uses
    return result


def conventional(rows: Iterable[Row]) -> set[str]:
    multiplied: Counter[str] = Counter()
    otherwise = set()
    for row in rows:
        for word, (kind, uses) in row.items():
            if kind != "floats" and uses & {SCALED, PRODUCT}:
                multiplied[word] += 1
            elif uses:
                otherwise.add(word)
    return {word for word, count in multiplied.items() if count >= CONVENTION} - otherwise


def literal(lead: str, words: set[str], macros: dict[str, str]) -> list[str]:
    """Lines that begin with `lead` and spell the words as one C string."""
    used = [name for name, text in macros.items() if set(text.split()) <= words]
    rest = sorted(words.difference(*(macros[name].split() for name in used)))
    if used and not rest:
        return [lead + ' " " '.join(used)]
    lines = [lead + "".join(f'{name} " " ' for name in used[:-1])]
    lines[0] += f'{used[-1]} " ' if used else '"'
    for word in rest:
        if len(lines[-1] + word) > 96:
            lines[-1:] = [lines[-1] + '"', " " * len(lead) + '"']
        lines[-1] += word + " "
    return [*lines[:-1], lines[-1].removesuffix(" ") + '"']


def table(rows: dict[str, Row], version: str) -> Iterator[str]:
    yield f"// Generated by {Path(__file__).name} from the llama.cpp in {version}."
    yield PREFACE
    yield "// Operands of a matrix product in every architecture that has them."
    yield "#define FP4_GGUF_CONVENTIONAL_LINEARS \\"
    yield " \\\n".join(literal("    ", conventional(rows.values()), {})) + "\n"
    yield from (f'#define {name} "{words}"' for name, words in MACROS.items())
    yield ""
    for name, row in sorted(rows.items()):
        fields = [f'{{"{name}"']
        for kind in ("scaled", "unscaled", "floats"):
            words = {word for word in row if row[word][0] == kind}
            fields.append("\n".join(literal(f" .{kind} = ", words, MACROS)))
        line = ",".join(fields) + "},"
        yield line if len(line) <= 100 else ",\n".join(fields) + "},"
    yield ""
    yield from (f"#undef {name}" for name in MACROS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="vendor/llama.cpp in llama-cpp-python's source")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).parent / "llama_cpp.inc"
    )
    parser.add_argument("--check", action="store_true", help="only say whether the file is current")
    parser.add_argument("--why", metavar="ARCHITECTURE", help="only print its matrices' uses")
    options = parser.parse_args()

    source = Source(options.source)
    if options.why:
        for word, (kind, uses) in sorted(classify(source, source.classes[options.why]).items()):
            print(f"{word:28}{kind:10}{'; '.join(sorted(uses)) or 'unused'}")
        return
    package = (options.source.resolve().parents[1] / "PKG-INFO").read_text()
    version = "llama-cpp-python " + re.findall(r"^Version: (\S+)", package, re.MULTILINE)[0]
    rows = {name: classify(source, model) for name, model in source.classes.items()}
    text = "\n".join(table(rows, version)) + "\n"
    if not options.check:
        options.output.write_text(text)
    elif options.output.read_text() != text:
        sys.exit(f"{options.output} is not what {Path(__file__).name} writes")


if __name__ == "__main__":
    main()
