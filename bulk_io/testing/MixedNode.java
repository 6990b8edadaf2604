import java.lang.reflect.Field;
import org.apache.cassandra.config.DatabaseDescriptor;
import org.apache.cassandra.service.CassandraDaemon;
import org.apache.cassandra.utils.StorageCompatibilityMode;

/**
 * Starts a node that writes Cassandra 5's file formats but speaks Cassandra 4's messaging version.
 * One setting decides both, and nodes whose messaging versions differ exchange no schema changes.
 */
public class MixedNode {
    public static void main(String[] args) throws ReflectiveOperationException {
        Field mode = DatabaseDescriptor.class.getDeclaredField("storageCompatibilityMode");
        mode.setAccessible(true);
        mode.set(null, StorageCompatibilityMode.CASSANDRA_4);
        Class.forName("org.apache.cassandra.net.MessagingService");
        // Reads cassandra.yaml, which sets the mode again for everything else.
        CassandraDaemon.main(args);
    }
}
