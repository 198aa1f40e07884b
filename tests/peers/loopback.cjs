// A preload that holds a Node program's servers to 127.0.0.1, whatever they ask for.

const { Server } = require("node:net");

const listen = Server.prototype.listen;

Server.prototype.listen = function (first, ...rest) {
  const callback = [first, ...rest].find((argument) => typeof argument === "function");
  const port = Number(typeof first === "object" ? first.port : first) || 0;
  return listen.call(this, { port, host: "127.0.0.1" }, callback);
};
