// Runs the check's module: node run.mjs MODULE.wasm [MODEL.onnx]
import { readFileSync } from "node:fs";

const [path, modelPath] = process.argv.slice(2);
const model = modelPath ? readFileSync(modelPath) : new Uint8Array();
const bytes = (start, len) => new Uint8Array(instance.exports.memory.buffer, start >>> 0, len);
const host = {
  print: (start, len) => console.log(new TextDecoder().decode(bytes(start, len))),
  milliseconds: () => performance.now(),
  model_len: () => model.length,
  read_model: (start) => bytes(start, model.length).set(model),
};
const module = await WebAssembly.compile(readFileSync(path));
// The zip crate links wasm-bindgen's glue, which the check never calls.
const imports = { host };
for (const wanted of WebAssembly.Module.imports(module)) {
  (imports[wanted.module] ??= {})[wanted.name] ??= () => {
    throw new Error(`${wanted.name} was called`);
  };
}
const instance = await WebAssembly.instantiate(module, imports);
process.exitCode = instance.exports.main(0, 0);
