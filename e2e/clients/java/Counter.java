import java.util.*;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.*;

/** A source connector that writes 1, 2, 3 and so on to "numbers", going on from the offset that Connect has stored. */
public class Counter extends SourceConnector {
    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public Class<? extends Task> taskClass() { return Counting.class; }
    @Override public List<Map<String, String>> taskConfigs(int tasks) { return List.of(Map.of()); }
    @Override public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) { return ExactlyOnceSupport.SUPPORTED; }

    public static class Counting extends SourceTask {
        private static final Map<String, String> SOURCE = Map.of("source", "counter");
        private long last;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            var offset = context.offsetStorageReader().offset(SOURCE);
            last = offset == null ? 0 : (Long) offset.get("last");
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(20);
            last++;
            return List.of(new SourceRecord(SOURCE, Map.of("last", last), "numbers", Schema.STRING_SCHEMA, Long.toString(last)));
        }
    }
}
