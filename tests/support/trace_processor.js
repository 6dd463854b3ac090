// Runs Perfetto's trace processor, as built for its web page, on the requests in stdin.
// usage: node trace_processor.js FOLDER_OF_THE_PAGE
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const folder = process.argv[2];
class Request {
  open(method, url) { this.file = path.join(folder, path.basename(url)); }
  send() { this.response = fs.readFileSync(this.file); }
}
const worker = {
  WorkerGlobalScope: class {}, XMLHttpRequest: Request, location: { href: "http://localhost/" },
  console: new console.Console(process.stderr), URL, TextDecoder, performance, setTimeout,
  crypto: require("crypto").webcrypto,
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);
const port = { postMessage: (reply) => process.stdout.write(Buffer.from(reply)) };
worker.onmessage({ data: port });
// The engine gets ready in promise callbacks, all of which run before this.
setImmediate(() => {
  const Bytes = vm.runInContext("Uint8Array", worker);
  port.onmessage({ data: new Bytes(fs.readFileSync(0)) });
});
