import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;

/**
 * Times CQLSSTableWriter at its best: rows that are already sorted, and a warm JVM. Making the rows
 * is timed apart and taken off.
 *
 * <p>Arguments: table, CREATE statement, rows, directory. Prints CPU and wall seconds.
 */
public class TimeWriter {
    static final OperatingSystemMXBean PROCESS =
            (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    static Object[] lastRow;

    public static void main(String[] arguments) throws Exception {
        Rows table = Rows.valueOf(arguments[0]);
        int count = Integer.parseInt(arguments[2]) / table.rowsInPartition;
        Path directory = Path.of(arguments[3]);
        int[] few = Generate.inTokenOrder(table, count / 20);
        time(table, few, Generate.writer(table, arguments[1], directory.resolve("warm-up")));
        int[] partitions = Generate.inTokenOrder(table, count);
        double[] making = time(table, partitions, null);
        CQLSSTableWriter writer = Generate.writer(table, arguments[1], directory.resolve("timed"));
        double[] both = time(table, partitions, writer);
        System.out.println("timed " + (both[0] - making[0]) + " " + (both[1] - making[1]));
        System.exit(0);
    }

    static double[] time(Rows table, int[] partitions, CQLSSTableWriter writer) throws Exception {
        long cpu = PROCESS.getProcessCpuTime(), wall = System.nanoTime();
        for (int partition : partitions) {
            for (int place = 0; place < table.rowsInPartition; place++) {
                lastRow = Generate.timed(table, partition, place, 1);
                if (writer != null) {
                    writer.addRow(lastRow);
                }
            }
        }
        if (writer != null) {
            writer.close();
        }
        return new double[] {
            (PROCESS.getProcessCpuTime() - cpu) / 1e9, (System.nanoTime() - wall) / 1e9};
    }
}
