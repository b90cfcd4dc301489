// Answers GET /PORT/REST by calling /REST on that port. Traced by the stock Node SDK alone.
const { NodeSDK } = require("@opentelemetry/sdk-node");
const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");

new NodeSDK({ instrumentations: [new HttpInstrumentation()] }).start();
const http = require("http"); // only now, so that it is instrumented

function relay(request, response) {
  const [, port, ...rest] = request.url.split("/");
  http.get({ host: "127.0.0.1", port, path: `/${rest.join("/")}` }, (reply) => {
    reply.resume().on("end", () => response.writeHead(reply.statusCode).end());
  });
}

// The default would close an idle connection that the caller still counts on.
const server = http.createServer({ keepAliveTimeout: 0 }, relay);
server.listen(process.argv[2], "127.0.0.1", () => console.log("Listening"));
