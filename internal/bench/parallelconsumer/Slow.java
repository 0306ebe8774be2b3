import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Arguments: brokers, topic, group, records, concurrency, milliseconds. Prints the seconds taken. */
public class Slow {
  public static void main(String[] args) throws Exception {
    int records = Integer.parseInt(args[3]), concurrency = Integer.parseInt(args[4]), millis = Integer.parseInt(args[5]);
    var consumer = new KafkaConsumer<>(
        Map.<String, Object>of("bootstrap.servers", args[0], "group.id", args[2], "auto.offset.reset", "earliest",
            "enable.auto.commit", "false", "max.poll.records", "10000"),
        new ByteArrayDeserializer(), new ByteArrayDeserializer());
    var processor = ParallelStreamProcessor.createEosStreamProcessor(
        ParallelConsumerOptions.<byte[], byte[]>builder()
            .consumer(consumer)
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(concurrency)
            .messageBufferSize(10 * concurrency)
            .build());

    var seen = new AtomicIntegerArray(records);
    var left = new AtomicInteger(records);
    var began = new AtomicLong();
    var done = new CountDownLatch(1);
    processor.subscribe(List.of(args[1]));
    processor.poll(context -> {
      began.compareAndSet(0, System.nanoTime());
      try {
        Thread.sleep(millis);
      } catch (InterruptedException e) {
        throw new RuntimeException(e);
      }
      seen.incrementAndGet((int) ByteBuffer.wrap(context.value()).getLong());
      if (left.decrementAndGet() == 0) done.countDown();
    });
    done.await();
    double seconds = (System.nanoTime() - began.get()) / 1e9;
    for (int n = 0; n < records; n++) {
      if (seen.get(n) != 1) {
        System.err.println("record " + n + " came " + seen.get(n) + " times");
        Runtime.getRuntime().halt(1);
      }
    }
    System.out.println(seconds);
    Runtime.getRuntime().halt(0);
  }
}
