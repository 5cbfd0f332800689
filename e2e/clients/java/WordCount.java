import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/** usage: WordCount HOST:PORT,... STATE_DIR. Counts the values of "words", and writes each new count to "counts". */
public class WordCount {
    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("words").groupBy((key, word) -> word).count().toStream().mapValues(Object::toString).to("counts");

        var settings = new Properties();
        settings.putAll(Map.of(
            "application.id", "word-count",
            "bootstrap.servers", args[0],
            "state.dir", args[1],
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class,
            // Without a cache, every count is written.
            "statestore.cache.max.bytes", 0,
            "repartition.purge.interval.ms", 1000,
            "session.timeout.ms", 6000,
            "heartbeat.interval.ms", 500));
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.setStateListener((state, before) -> System.out.println(state));
        streams.start();
    }
}
