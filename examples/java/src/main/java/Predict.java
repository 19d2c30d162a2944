import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoField;
import java.time.temporal.ChronoUnit;
import java.time.temporal.TemporalAccessor;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * Reads events as JSON Lines from standard input, and prints the model's outputs for each.
 *
 * <p>A time is written as in 2024-03-10T08:30:00Z. Without an offset it is on the model's clock.
 */
public final class Predict {
  private static final OrtEnvironment RUNTIME = OrtEnvironment.getEnvironment();

  private final OrtSession session;
  private final String timeColumn;
  private final ZoneId zone;
  private final String zoneColumn;
  private final List<String> numericColumns;
  private final JsonObject vectorLengths;
  private final List<String> categoricalColumns;
  private final Tokens tokens;

  private Predict(OrtSession session) throws OrtException {
    Map<String, String> metadata = session.getMetadata().getCustomMetadata();
    this.session = session;
    timeColumn = metadata.get("time");
    zone = ZoneId.of(metadata.get("timezone"));
    zoneColumn = metadata.get("timezone_column");
    numericColumns = texts(metadata.get("numeric"));
    String lengths = metadata.getOrDefault("vector_lengths", "{}");
    vectorLengths = JsonParser.parseString(lengths).getAsJsonObject();
    categoricalColumns = texts(metadata.get("categorical"));
    boolean hasPlainSpaces = Boolean.parseBoolean(metadata.get("plain_spaces"));
    tokens = new Tokens(texts(metadata.get("missing")), hasPlainSpaces);
    checkTokens(metadata.get("test_tokens"));
  }

  public static void main(String[] arguments) throws IOException, OrtException {
    if (arguments.length != 1) {
      System.err.println("usage: java Predict MODEL.onnx < EVENTS.jsonl");
      System.exit(2);
    }
    try (OrtSession session = RUNTIME.createSession(arguments[0])) {
      Predict model = new Predict(session);
      var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        if (!line.isBlank()) {
          JsonObject event = withNormalNames(JsonParser.parseString(line).getAsJsonObject());
          System.out.println(Arrays.toString(model.predict(event)));
        }
      }
    }
  }

  /** With a wrong hash, every category would look new, and nothing else would show it. */
  private void checkTokens(String testTokens) {
    for (JsonElement element : JsonParser.parseString(testTokens).getAsJsonArray()) {
      JsonObject test = element.getAsJsonObject();
      long token = tokens.token(field(test, "column"), field(test, "value"));
      if (token != test.get("token").getAsLong()) {
        throw new IllegalStateException("this client's hash fails the model's test " + test);
      }
    }
  }

  /** One event at a time. The first axis of each input could hold many. */
  private float[] predict(JsonObject event) throws OrtException {
    Instant instant = parsedTime(field(event, timeColumn));
    int offsetSeconds = zoneOf(event).getRules().getOffset(instant).getTotalSeconds();
    Instant onWallClock = instant.plusSeconds(offsetSeconds);
    try (OnnxTensor time = timeInput(instant);
        OnnxTensor wallTime = timeInput(onWallClock);
        OnnxTensor numeric = numericInput(event);
        OnnxTensor categories = categoriesInput(event)) {
      Map<String, OnnxTensor> inputs =
          Map.of("time", time, "wall_time", wallTime, "numeric", numeric, "categories", categories);
      try (OrtSession.Result result = session.run(inputs)) {
        return ((float[][]) result.get(0).getValue())[0];
      }
    }
  }

  private Instant parsedTime(String text) {
    if (text == null) {
      throw new IllegalArgumentException("an event lacks the model's time column, " + timeColumn);
    }
    TemporalAccessor time = DateTimeFormatter.ISO_DATE_TIME.parse(text.replace(' ', 'T'));
    if (time.isSupported(ChronoField.OFFSET_SECONDS)) {
      return Instant.from(time);
    }
    return LocalDateTime.from(time).atZone(zone).toInstant();
  }

  private ZoneId zoneOf(JsonObject event) {
    String name = zoneColumn.isEmpty() ? null : field(event, zoneColumn);
    return name == null ? zone : ZoneId.of(name);
  }

  private static OnnxTensor timeInput(Instant instant) throws OrtException {
    long microseconds = ChronoUnit.MICROS.between(Instant.EPOCH, instant);
    return OnnxTensor.createTensor(RUNTIME, new long[] {microseconds});
  }

  private OnnxTensor numericInput(JsonObject event) throws OrtException {
    int width = numericColumns.stream().mapToInt(this::lengthOf).sum();
    FloatBuffer numbers = FloatBuffer.allocate(width);
    for (String column : numericColumns) {
      if (vectorLengths.has(column)) {
        numbers.put(vector(event, column));
      } else {
        String text = field(event, column);
        numbers.put(text == null ? Float.NaN : Float.parseFloat(text));
      }
    }
    return OnnxTensor.createTensor(RUNTIME, numbers.flip(), new long[] {1, width});
  }

  private int lengthOf(String numericColumn) {
    return vectorLengths.has(numericColumn) ? vectorLengths.get(numericColumn).getAsInt() : 1;
  }

  /** With NaN for each number that is missing. */
  private float[] vector(JsonObject event, String column) {
    float[] numbers = new float[lengthOf(column)];
    Arrays.fill(numbers, Float.NaN);
    JsonElement value = event.get(Tokens.normalName(column));
    if (value == null || value.isJsonNull() || value.getAsJsonArray().isEmpty()) {
      return numbers;
    }
    JsonArray items = value.getAsJsonArray();
    if (items.size() != numbers.length) {
      throw new IllegalArgumentException(column + " is not a vector of length " + numbers.length);
    }
    for (int place = 0; place < numbers.length; place++) {
      if (!items.get(place).isJsonNull()) {
        numbers[place] = items.get(place).getAsFloat();
      }
    }
    return numbers;
  }

  private OnnxTensor categoriesInput(JsonObject event) throws OrtException {
    long[] row =
        categoricalColumns.stream()
            .mapToLong(column -> tokens.token(column, field(event, column)))
            .toArray();
    return OnnxTensor.createTensor(RUNTIME, LongBuffer.wrap(row), new long[] {1, row.length});
  }

  /** So that "Tail Num" and "tail_num" are one field, as they are in training. */
  private static JsonObject withNormalNames(JsonObject event) {
    JsonObject renamed = new JsonObject();
    event.asMap().forEach((name, value) -> renamed.add(Tokens.normalName(name), value));
    return renamed;
  }

  /** As text, or null if the event has none. */
  private static String field(JsonObject event, String name) {
    JsonElement value = event.get(Tokens.normalName(name));
    if (value == null || value.isJsonNull()) {
      return null;
    }
    String text = value.getAsString();
    boolean isFloat = value.getAsJsonPrimitive().isNumber() && !text.matches("-?\\d+");
    return isFloat ? Tokens.floatText(value.getAsDouble()) : text;
  }

  private static List<String> texts(String json) {
    return List.of(new Gson().fromJson(json, String[].class));
  }
}
