import io.aeron.Aeron;
import io.aeron.Publication;
import io.aeron.Subscription;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.FragmentHandler;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.agrona.concurrent.UnsafeBuffer;

/**
 * One stage's ends of the pipeline, over Aeron's UDP. Each stage has its own media driver, as it
 * would on its own machine, and runs it whenever it waits.
 */
final class Transport implements AutoCloseable {
  private static final String CHANNEL = "aeron:udp?term-length=64k|endpoint=";
  private static final int STREAM = 1;
  // So that a stage whose neighbour died does not wait for ever.
  private static final long PATIENCE_NS = TimeUnit.SECONDS.toNanos(60);
  // Spinning is quicker, but needs a core for each stage.
  private static final long NAP_NS = 50_000;

  private final MediaDriver driver;
  private final Aeron aeron;
  private final Subscription inbox;
  private Publication outbox;
  private String received;
  private final FragmentHandler keep =
      (buffer, offset, length, header) ->
          received = buffer.getStringWithoutLengthUtf8(offset, length);

  Transport(String folder) {
    driver =
        MediaDriver.launch(
            new MediaDriver.Context()
                .aeronDirectoryName(folder)
                .dirDeleteOnStart(true)
                .threadingMode(ThreadingMode.INVOKER));
    aeron =
        Aeron.connect(
            new Aeron.Context()
                .aeronDirectoryName(folder)
                .useConductorAgentInvoker(true)
                .driverAgentInvoker(driver.sharedAgentInvoker()));
    inbox = aeron.addSubscription(CHANNEL + "127.0.0.1:0", STREAM);
    await(() -> address() != null);
  }

  String address() {
    return inbox.resolvedEndpoint();
  }

  void connect(String downstream) {
    // Without `interface`, the sender would listen for acknowledgements on every interface.
    var channel = CHANNEL + downstream + "|interface=127.0.0.1:0";
    outbox = aeron.addPublication(channel, STREAM);
    await(outbox::isConnected);
  }

  void send(String frame) {
    var buffer = new UnsafeBuffer(frame.getBytes(StandardCharsets.UTF_8));
    await(() -> outbox.offer(buffer) > 0);
    drive();
  }

  String receive() {
    await(() -> inbox.poll(keep, 1) > 0);
    return received;
  }

  void await(BooleanSupplier condition) {
    long began = System.nanoTime();
    while (!condition.getAsBoolean()) {
      if (System.nanoTime() - began > PATIENCE_NS) {
        throw new IllegalStateException("a neighbouring stage is silent");
      }
      if (drive() == 0) {
        LockSupport.parkNanos(NAP_NS);
      }
    }
  }

  private int drive() {
    return driver.sharedAgentInvoker().invoke() + aeron.conductorAgentInvoker().invoke();
  }

  @Override
  public void close() {
    aeron.close();
    driver.close();
  }
}
