// A preload that holds a Node program's servers to 127.0.0.1, whatever they ask for.

const dns = require("node:dns");
const { Server } = require("node:net");

const { listen } = Server.prototype;
const { lookup } = dns;
const LOOPBACK = { address: "127.0.0.1", family: 4 };

Server.prototype.listen = function (first, ...rest) {
  const callback = [first, ...rest].find((argument) => typeof argument === "function");
  const port = Number(typeof first === "object" ? first.port : first) || 0;
  // With no host, Node binds at once, and some programs count on that.
  dns.lookup = (host, options, done) => done(null, [LOOPBACK]);
  try {
    return listen.call(this, { port, host: LOOPBACK.address }, callback);
  } finally {
    dns.lookup = lookup;
  }
};
