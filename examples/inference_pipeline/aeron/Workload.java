import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.concurrent.locks.LockSupport;

/** The toy model of workload.py, which also checks the answers. */
final class Workload {
  private static final List<String> WORDS = List.of("great", "good", "the", "film", "dull", "awful");
  private static final int[] WEIGHTS = {2, 1, 0, 0, -1, -2};

  static String work(String stage, String input) {
    return switch (stage) {
      case "producer" -> review(Long.parseLong(input));
      case "preprocess" -> input.toLowerCase(Locale.ROOT);
      case "inference" -> Integer.toString(score(input.split(" ")));
      case "postprocess" -> label(Integer.parseInt(input));
      default -> input;
    };
  }

  private static String review(long number) {
    var review = new StringJoiner(" ");
    for (long place = 0, rest = number * 28837; place < 6; place++, rest /= 6) {
      review.add(WORDS.get((int) (rest % 6)).toUpperCase(Locale.ROOT));
    }
    return review.toString();
  }

  private static int score(String[] tokens) {
    LockSupport.parkNanos(1_000_000); // stands in for the model's run time
    return Arrays.stream(tokens).mapToInt(token -> WEIGHTS[WORDS.indexOf(token)]).sum();
  }

  private static String label(int total) {
    return (total > 0 ? "positive (" : "negative (") + (total < 0 ? "" : "+") + total + ")";
  }
}
