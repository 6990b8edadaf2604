import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchStatementBuilder;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.BoundStatement;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.Statement;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Date;
import java.util.concurrent.Semaphore;

/**
 * Prepared inserts at their best: many in flight, and the rows of a partition in batches.
 *
 * <p>Arguments: table, rows, the qualified name to write to.
 */
public class Insert {
    static final int IN_FLIGHT = 256, BATCH = 32;

    public static void main(String[] arguments) throws Exception {
        Rows table = Rows.valueOf(arguments[0]);
        CqlSession session = CqlSession.builder()
                .addContactPoint(new InetSocketAddress("127.0.0.1", 9042))
                .withLocalDatacenter("datacenter1")
                .build();
        PreparedStatement insert = session.prepare(table.insert(arguments[2]));
        Semaphore room = new Semaphore(IN_FLIGHT);
        int partitions = Integer.parseInt(arguments[1]) / table.rowsInPartition;
        for (int partition = 0; partition < partitions; partition++) {
            for (int first = 0; first < table.rowsInPartition; first += BATCH) {
                int end = Math.min(first + BATCH, table.rowsInPartition);
                room.acquire();
                session.executeAsync(statement(table, insert, partition, first, end)
                        .setTimeout(Duration.ofMinutes(2))).whenComplete((result, error) -> {
                            if (error != null) {
                                error.printStackTrace();
                                System.exit(1);
                            }
                            room.release();
                        });
            }
        }
        room.acquire(IN_FLIGHT);
        System.exit(0);
    }

    static Statement<?> statement(
            Rows table, PreparedStatement insert, int partition, int first, int end) {
        BatchStatementBuilder batch = BatchStatement.builder(BatchType.UNLOGGED);
        for (int place = first; place < end; place++) {
            Object[] row = table.row(partition, place, 1);
            if (row[1] instanceof Date date) {
                row[1] = date.toInstant();
            }
            BoundStatement bound = insert.bind(row);
            if (end - first == 1) {
                return bound;
            }
            batch.addStatement(bound);
        }
        return batch.build();
    }
}
