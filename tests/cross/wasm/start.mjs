// Runs a WASI program, with tests/data as its /data.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({
  version: "preview1",
  args,
  env: { FP4_EXPECTED_BACKEND: process.env.FP4_EXPECTED_BACKEND },
  preopens: { "/data": "tests/data" },
  returnOnExit: true,
});
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), {
  wasi_snapshot_preview1: wasi.wasiImport,
});
process.exitCode = wasi.start(instance);
