// The conformance suite's servers would listen on every interface. This keeps them on loopback.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  if (typeof port !== "number" || typeof rest[0] === "string") return listen.call(this, port, ...rest);
  // Given a host, Node binds later, and the suite reads its port at once.
  this._listen2("127.0.0.1", port, 4);
  const ready = rest.find((argument) => typeof argument === "function");
  return ready ? this.once("listening", ready) : this;
};
