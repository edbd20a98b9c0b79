// Runs the check's module: node run.mjs MODULE.wasm [MODEL.onnx]
import { readFileSync } from "node:fs";

const [modulePath, modelPath] = process.argv.slice(2);
const model = modelPath ? readFileSync(modelPath) : new Uint8Array();

// Views a part of the module's memory. An address arrives as a signed number, which `>>> 0` makes unsigned.
function memory(address, length) {
  return new Uint8Array(instance.exports.memory.buffer, address >>> 0, length);
}

// These are the functions that src/host.rs declares.
const host = {
  print: (address, length) => console.log(new TextDecoder().decode(memory(address, length))),
  milliseconds: () => performance.now(),
  model_len: () => model.length,
  read_model: (address) => memory(address, model.length).set(model),
};

// A dependency may link wasm-bindgen's glue. The check never calls it, so each such import gets a stand-in that throws.
const module = await WebAssembly.compile(readFileSync(modulePath));
const imports = { host };
for (const wanted of WebAssembly.Module.imports(module)) {
  imports[wanted.module] ??= {};
  imports[wanted.module][wanted.name] ??= () => {
    throw new Error(`${wanted.name} was called`);
  };
}

const instance = await WebAssembly.instantiate(module, imports);
process.exitCode = instance.exports.main(0, 0);
