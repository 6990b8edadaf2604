import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;

/**
 * Times CQLSSTableWriter on a warm JVM. Making the rows is timed apart and taken off.
 *
 * <p>Arguments: table, CREATE statement, rows, directory, and sorted or shuffled. Prints CPU and
 * wall seconds.
 */
public class TimeWriter {
    static final OperatingSystemMXBean PROCESS =
            (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    static Object[] lastRow;

    public static void main(String[] arguments) throws Exception {
        Rows table = Rows.valueOf(arguments[0]);
        int count = Integer.parseInt(arguments[2]) / table.rowsInPartition;
        Path directory = Path.of(arguments[3]);
        boolean isSorted = arguments[4].equals("sorted");
        int[] few = rows(table, count / 20, isSorted), all = rows(table, count, isSorted);
        time(table, few, Generate.writer(table, arguments[1], directory.resolve("warm"), isSorted));
        double[] making = time(table, all, null);
        Path timed = directory.resolve("timed");
        double[] both = time(table, all, Generate.writer(table, arguments[1], timed, isSorted));
        System.out.println("timed " + (both[0] - making[0]) + " " + (both[1] - making[1]));
        System.exit(0);
    }

    /** Each row as its partition times the rows in one, plus its place. */
    static int[] rows(Rows table, int partitions, boolean isSorted) {
        int size = table.rowsInPartition;
        int[] rows = Arrays.stream(Generate.inTokenOrder(table, partitions))
                .flatMap(partition -> IntStream.range(partition * size, (partition + 1) * size))
                .toArray();
        SplittableRandom random = new SplittableRandom(1);
        for (int n = rows.length - 1; n > 0 && !isSorted; n--) {
            int other = random.nextInt(n + 1), row = rows[n];
            rows[n] = rows[other];
            rows[other] = row;
        }
        return rows;
    }

    static double[] time(Rows table, int[] rows, CQLSSTableWriter writer) throws Exception {
        long cpu = PROCESS.getProcessCpuTime(), wall = System.nanoTime();
        for (int row : rows) {
            int size = table.rowsInPartition;
            lastRow = Generate.timed(table, row / size, row % size, 1);
            if (writer != null) {
                writer.addRow(lastRow);
            }
        }
        if (writer != null) {
            writer.close();
        }
        return new double[] {
            (PROCESS.getProcessCpuTime() - cpu) / 1e9, (System.nanoTime() - wall) / 1e9};
    }
}
