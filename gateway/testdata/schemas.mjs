// Prints the specification's JSON schemas, by version, which the official conformance suite has inside its bundle.
import { readFileSync } from "node:fs";
import { Script } from "node:vm";

const bundle = readFileSync(process.argv[2], "utf8");
const versions = ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];
const starts = [...bundle.matchAll(/\{\$schema:`[^`]+`,(?:definitions|\$defs):\{Annotations:/g)].map((match) => match.index);
if (starts.length !== versions.length) throw new Error(`the bundle has ${starts.length} schemas`);

function literalAt(start) {
  for (const end of bundle.slice(start).matchAll(/\}\}\}(?=;|,\w+=)/g)) {
    try {
      return new Script(`(${bundle.slice(start, start + end.index + 3)})`).runInNewContext();
    } catch {} // that was inside it
  }
  throw new Error("a schema has no end");
}

const schemas = Object.fromEntries(versions.map((version, i) => [version, literalAt(starts[i])]));
// The specification has since corrected these from integer.
for (const bound of ["minimum", "maximum", "default"]) schemas["2025-11-25"].$defs.NumberSchema.properties[bound].type = "number";
console.log(JSON.stringify(schemas));
