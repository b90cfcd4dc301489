import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import io.opentelemetry.sdk.common.Clock;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Writes and reads a frame's context: traceparent, a space, and tracestate with the stamp. */
final class Stamps {
  private static final String KEY = "causal";
  private static final Pattern STAMP = Pattern.compile("1-(\\p{XDigit}{16})-.+");
  private static final long COUNTER = 0xFFFF;
  private static final long FURTHEST_NS = 60_000_000_000L + COUNTER;
  private static final HexFormat HEX = HexFormat.of();
  private static final W3CTraceContextPropagator W3C = W3CTraceContextPropagator.getInstance();
  private static final List<String> HEADERS = List.of("traceparent", "tracestate");
  private static final TextMapGetter<String> GETTER =
      new TextMapGetter<>() {
        public Iterable<String> keys(String context) {
          return HEADERS;
        }

        public String get(String context, String key) {
          return context.split(" ", 2)[HEADERS.indexOf(key)];
        }
      };

  private final String clockName;
  private long hlc;

  Stamps(String clockName) {
    this.clockName = clockName;
  }

  /** Call it just before sending. */
  String write(SpanContext sender) {
    long now = Clock.getDefault().now();
    hlc = Math.max(hlc - now > FURTHEST_NS ? 0 : hlc + 1, now & ~COUNTER);
    var stamp =
        String.join(
            "-", "1", HEX.toHexDigits(hlc), HEX.toHexDigits(now), sender.getSpanId(), clockName);
    var state = sender.getTraceState().toBuilder().put(KEY, stamp).build();
    var stamped =
        SpanContext.create(sender.getTraceId(), sender.getSpanId(), sender.getTraceFlags(), state);
    var headers = new HashMap<String, String>();
    W3C.inject(Context.root().with(Span.wrap(stamped)), headers, Map::put);
    return headers.get("traceparent") + " " + headers.get("tracestate");
  }

  /** A span started in this context exports the stamp in its trace state, where it is judged. */
  Context read(String written) {
    var context = W3C.extract(Context.root(), written, GETTER);
    var stamp = Span.fromContext(context).getSpanContext().getTraceState().get(KEY);
    var match = STAMP.matcher(stamp == null ? "" : stamp);
    if (match.matches()) {
      long remote = HexFormat.fromHexDigitsToLong(match.group(1));
      if (remote > hlc && remote - Clock.getDefault().now() <= FURTHEST_NS) {
        hlc = remote;
      }
    }
    return context;
  }
}
