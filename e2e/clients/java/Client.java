import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** A client as ../README.md describes. */
public class Client {
    public static void main(String[] args) throws Exception {
        String servers = args[0], topic = args[1];
        var producing = new FutureTask<>(() -> produceInput(servers, topic));
        new Thread(producing).start();
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers, "group.id", topic, "auto.offset.reset", "earliest", "auto.commit.interval.ms", 200);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!producing.isDone()) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println(record.value()));
            }
        }
        producing.get();
    }

    static Void produceInput(String servers, String topic) throws Exception {
        var producers = new HashMap<String, Producer<String, String>>();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            var producer = producers.computeIfAbsent(words.get(0), codec -> new KafkaProducer<>(
                Map.of("bootstrap.servers", servers, "compression.type", codec), new StringSerializer(), new StringSerializer()));
            for (var sent : words.stream().skip(1).map(value -> producer.send(new ProducerRecord<>(topic, value, value))).toList()) {
                sent.get();
            }
        }
        return null;
    }
}
