import java.io.FileReader;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** A login as ../README.md describes. */
public class Login {
    public static void main(String[] files) {
        Arrays.stream(files).map(file -> new Thread(() -> roundTrip(file))).forEach(Thread::start);
    }

    static void roundTrip(String file) {
        var settings = new Properties();
        try (var reader = new FileReader(file)) {
            settings.load(reader);
            var partition = new TopicPartition("logins", 0);
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                 var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                producer.send(new ProducerRecord<>(partition.topic(), "first")).get();
                Thread.sleep(2500);
                consumer.assign(List.of(partition));
                consumer.seek(partition, producer.send(new ProducerRecord<>(partition.topic(), file)).get().offset());
                System.out.println(consumer.poll(Duration.ofMinutes(1)).iterator().next().value());
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }
}
