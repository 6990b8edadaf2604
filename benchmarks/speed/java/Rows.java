import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.Date;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.TreeSet;

/** The benchmark's rows. Each is a function of its partition, its place there and its version. */
enum Rows {
    series("sensor, at, battery, humidity, ok, pressure, status, temperature", 1000) {
        Object[] row(int partition, int place, SplittableRandom random) {
            return new Object[] {
                partition, new Date(1_700_000_000_000L + place * 60_000L + partition % 1000),
                random.nextInt(101), random.nextInt(1000) / 10f, random.nextInt(50) > 0,
                950 + random.nextDouble() * 100, STATES[random.nextInt(STATES.length)],
                random.nextInt(-2000, 5000) / 100.0,
            };
        }
    },
    key_value("key, value, version", 1) {
        ByteBuffer key(int partition) {
            return ByteBuffer.wrap(("user:" + partition).getBytes());
        }

        Object[] row(int partition, int place, SplittableRandom random) {
            return new Object[] {"user:" + partition, words(random, 10), random.nextLong(1 << 20)};
        }
    },
    wide("customer, number, amount, attributes, name, note, scores, status, tags", 10) {
        Object[] row(int partition, int place, SplittableRandom random) {
            Map<String, String> attributes = new LinkedHashMap<>();
            Set<String> tags = new TreeSet<>();
            for (int n = random.nextInt(1, 5); n > 0; n--) {
                attributes.put(STATES[n], words(random, 2));
                tags.add(WORDS[random.nextInt(50)]);
            }
            return new Object[] {
                partition, place, BigDecimal.valueOf(random.nextInt(1_000_000), 2), attributes,
                words(random, 2), words(random, 16),
                List.of(random.nextInt(100), random.nextInt(100), random.nextInt(100)),
                STATES[random.nextInt(STATES.length)], tags,
            };
        }
    },
    one_partition("id, place, content", Integer.MAX_VALUE) {
        Object[] row(int partition, int place, SplittableRandom random) {
            byte[] content = new byte[1024];
            random.nextBytes(content);
            return new Object[] {partition, place, ByteBuffer.wrap(content)};
        }
    };

    static final String[] STATES = {"new", "active", "idle", "degraded", "retired"};
    static final String[] WORDS = new String[5000];

    static {
        SplittableRandom random = new SplittableRandom(1);
        for (int n = 0; n < WORDS.length; n++) {
            int[] letters = random.ints(random.nextInt(3, 9), 'a', 'z' + 1).toArray();
            WORDS[n] = new String(letters, 0, letters.length);
        }
    }

    final String columns;
    final int rowsInPartition;

    Rows(String columns, int rowsInPartition) {
        this.columns = columns;
        this.rowsInPartition = rowsInPartition;
    }

    abstract Object[] row(int partition, int place, SplittableRandom random);

    ByteBuffer key(int partition) {
        return ByteBuffer.allocate(4).putInt(0, partition);
    }

    Object[] row(int partition, int place, int version) {
        return row(partition, place, new SplittableRandom(mix(partition, place, version)));
    }

    String insert(String table) {
        String marks = columns.replaceAll("\\w+", "?");
        return "INSERT INTO " + table + " (" + columns + ") VALUES (" + marks + ")";
    }

    static long mix(int partition, int place, int salt) {
        return new SplittableRandom((long) partition << 32 ^ (long) salt << 26 ^ place).nextLong();
    }

    static String words(SplittableRandom random, int count) {
        StringBuilder text = new StringBuilder();
        while (count-- > 0) {
            text.append(WORDS[random.nextInt(WORDS.length)]).append(count > 0 ? " " : "");
        }
        return text.toString();
    }
}
