"""Runs the fp4 command for the checks of transformers and vLLM."""

import filecmp
import json
import shlex
import shutil
import subprocess


def call(fp4, command, source, output, *options):
    shutil.rmtree(output, ignore_errors=True)
    arguments = [fp4, command, source, output, "-j1", *options]
    return subprocess.run(arguments, capture_output=True, text=True)


def complaint(process):
    return f"status {process.returncode}: {' '.join(process.stderr.split()):.240}"


def lists(reader, process):
    return process.returncode == 0 and reader in json.loads(process.stdout).get("readers", ())


def same_bytes(first, second):
    names = {
        file.name
        for folder in (first, second)
        for file in folder.iterdir()
        if file.suffix in (".json", ".safetensors")
    }
    return len(filecmp.cmpfiles(first, second, names, shallow=False)[0]) == len(names)


def quantize_both_ways(fp4, source, outputs, case, reader):
    """Returns the way, process and output by default and with --for; or one, if they are alike."""
    options = ["--format", case.format, *shlex.split(case.options), "--json"]
    default, aimed = outputs / case.name, outputs / f"{case.name}-for"
    first = call(fp4, "quantize", source, default, *options)
    second = call(fp4, "quantize", source, aimed, *options, "--for", reader)
    if lists(reader, first) and lists(reader, second) and same_bytes(default, aimed):
        shutil.rmtree(aimed)
        return [("both", first, default)]
    return [("default", first, default), ("--for", second, aimed)]
