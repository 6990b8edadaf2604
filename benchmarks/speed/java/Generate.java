import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.stream.IntStream;
import org.apache.cassandra.dht.Murmur3Partitioner;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;

/**
 * Writes one replica of a table with Cassandra's own CQLSSTableWriter.
 *
 * <p>Arguments: table, CREATE statement, rows, SSTables, replica number, directory. Rows are dealt
 * at random to the SSTables, differently on each replica. With several SSTables, a tenth of the
 * rows also have an older version in another one.
 */
public class Generate {
    public static void main(String[] arguments) throws Exception {
        Rows table = Rows.valueOf(arguments[0]);
        int rows = Integer.parseInt(arguments[2]), files = Integer.parseInt(arguments[3]);
        int replica = Integer.parseInt(arguments[4]);
        Path directory = Files.createDirectories(Path.of(arguments[5]));
        CQLSSTableWriter[] writers = new CQLSSTableWriter[files];
        for (int n = 0; n < files; n++) {
            writers[n] = writer(table, arguments[1], directory.resolve("part" + n), true);
        }
        int places = Math.min(rows, table.rowsInPartition);
        for (int partition : inTokenOrder(table, rows / places)) {
            for (int place = 0; place < places; place++) {
                int file = Math.floorMod(Rows.mix(partition, place, 10 + replica), files);
                writers[file].addRow(timed(table, partition, place, 1));
                if (files > 1 && Rows.mix(partition, place, 9) % 10 == 0) {
                    writers[(file + 1) % files].addRow(timed(table, partition, place, 0));
                }
            }
        }
        for (CQLSSTableWriter writer : writers) {
            writer.close();
        }
        System.exit(0);
    }

    static CQLSSTableWriter writer(Rows table, String create, Path directory, boolean isSorted)
            throws Exception {
        CQLSSTableWriter.Builder builder = CQLSSTableWriter.builder()
                .inDirectory(Files.createDirectories(directory).toString())
                .forTable(create)
                .using(table.insert("bench." + table) + " USING TIMESTAMP ?");
        return (isSorted ? builder.sorted() : builder).build();
    }

    /** The row, then a write time within the version's own day. */
    static Object[] timed(Rows table, int partition, int place, int version) {
        long day = 86_400_000_000L;
        Object[] row = table.row(partition, place, version);
        row = Arrays.copyOf(row, row.length + 1);
        row[row.length - 1] = 1_700_000_000_000_000L + version * day
                + Math.floorMod(Rows.mix(partition, place, 8), day);
        return row;
    }

    static int[] inTokenOrder(Rows table, int partitions) {
        long[] tokens = IntStream.range(0, partitions)
                .mapToLong(n -> Murmur3Partitioner.instance.getToken(table.key(n)).getLongValue())
                .toArray();
        return IntStream.range(0, partitions).boxed()
                .sorted(Comparator.comparingLong(n -> tokens[n])).mapToInt(n -> n).toArray();
    }
}
