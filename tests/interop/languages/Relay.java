import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

/** Answers GET /PORT/REST by calling /REST on that port. The agent does all the tracing. */
public class Relay {
  private static final HttpClient CLIENT =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  public static void main(String[] arguments) throws IOException {
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
    var server = HttpServer.create(address, 0);
    server.createContext("/", Relay::relay);
    server.start();
    System.out.println("Listening");
  }

  private static void relay(HttpExchange exchange) throws IOException {
    var next = URI.create("http://127.0.0.1:" + exchange.getRequestURI().getPath().substring(1));
    try (exchange) {
      var reply = CLIENT.send(HttpRequest.newBuilder(next).build(), BodyHandlers.discarding());
      exchange.sendResponseHeaders(reply.statusCode(), -1);
    } catch (InterruptedException interrupted) {
      throw new IOException(interrupted);
    }
  }
}
