import com.datastax.driver.core.Cluster;

/** Prints a keyspace as the Sidecar does, through the Java driver: ADDRESS KEYSPACE. */
public class DriverSchema {
    public static void main(String[] args) {
        Cluster cluster = Cluster.builder().addContactPoint(args[0]).withoutMetrics().build();
        System.err.print(cluster.getMetadata().getKeyspace(args[1]).exportAsString());
        System.exit(0);
    }
}
