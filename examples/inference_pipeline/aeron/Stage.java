import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import io.opentelemetry.exporter.otlp.trace.OtlpGrpcSpanExporter;
import io.opentelemetry.sdk.resources.Resource;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.BatchSpanProcessor;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/**
 * One process of the pipeline, over Aeron: Stage FOLDER NAME OTLP_ADDRESS REQUESTS DELAY_MS
 *
 * <p>It is driven like stage.py. A frame is a context and a body, on a line each.
 */
record Stage(String name, Transport transport, Tracer tracer, Stamps stamps, long delayNs) {
  public static void main(String[] arguments) {
    var name = arguments[1];
    var provider = startTracing(name, arguments[2]);
    long delayNs = Math.round(Double.parseDouble(arguments[4]) * 1e6);
    warmUp(name);
    try (var transport = new Transport(arguments[0] + "/" + name)) {
      var stage =
          new Stage(name, transport, provider.get("inference_pipeline"), new Stamps(name), delayNs);
      stage.run(Integer.parseInt(arguments[3]));
    }
    provider.shutdown().join(30, TimeUnit.SECONDS);
  }

  private static SdkTracerProvider startTracing(String name, String otlpAddress) {
    // The stages share a machine, so each names its clock as if it had a machine of its own.
    var resource = Resource.builder().put("service.name", name).put("causal.clock", name).build();
    var exporter = OtlpGrpcSpanExporter.builder().setEndpoint("http://" + otlpAddress).build();
    return SdkTracerProvider.builder()
        .setResource(resource)
        .addSpanProcessor(BatchSpanProcessor.builder(exporter).build())
        .build();
  }

  /** Loading classes on the first request would queue the next ones, and a queue hides skew. */
  private static void warmUp(String name) {
    var span = SdkTracerProvider.builder().build().get(name).spanBuilder(name).startSpan();
    var stamps = new Stamps(name);
    stamps.read(stamps.write(span.getSpanContext()));
    span.end();
  }

  private void run(int requests) {
    var input = new Scanner(System.in);
    System.out.println(transport.address());
    var downstream = whileDriving(input::nextLine);
    if (!downstream.isEmpty()) {
      transport.connect(downstream);
    }
    for (int number = 0; number < requests; number++) {
      if (name.equals("producer")) {
        produce(number);
      } else {
        consume();
      }
    }
    whileDriving(input::hasNext); // the driver may yet have to send a frame again
  }

  private <T> T whileDriving(Supplier<T> blocking) {
    var result = CompletableFuture.supplyAsync(blocking);
    transport.await(result::isDone);
    return result.join();
  }

  private void produce(int number) {
    long began = System.nanoTime(); // time spent in a queue would hide the skew
    transport.await(() -> System.nanoTime() - began > 10_000_000);
    handle(Context.root(), SpanKind.PRODUCER, Integer.toString(number));
  }

  private void consume() {
    var frame = transport.receive();
    long due = System.nanoTime() + delayNs;
    while (due - System.nanoTime() > 0) {
      LockSupport.parkNanos(due - System.nanoTime());
    }
    var lines = frame.split("\n", 2);
    handle(stamps.read(lines[0]), SpanKind.CONSUMER, lines[1]);
  }

  private void handle(Context parent, SpanKind kind, String body) {
    var span = tracer.spanBuilder(name).setParent(parent).setSpanKind(kind).startSpan();
    var result = Workload.work(name, body);
    if (name.equals("observer")) {
      System.out.println(result);
    } else {
      transport.send(stamps.write(span.getSpanContext()) + "\n" + result);
    }
    span.end();
  }
}
