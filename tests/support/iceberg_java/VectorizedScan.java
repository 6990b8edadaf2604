import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.StaticTableOperations;
import org.apache.iceberg.arrow.vectorized.VectorizedTableScanIterable;
import org.apache.iceberg.hadoop.HadoopFileIO;

/** Decodes the flat columns of the table with this metadata file, and prints its count of rows. */
public class VectorizedScan {
  public static void main(String[] arguments) throws Exception {
    var files = new HadoopFileIO(new Configuration());
    var table = new BaseTable(new StaticTableOperations(arguments[0], files), "table");
    var flat = table.schema().columns().stream().filter(field -> field.type().isPrimitiveType());
    var scan = table.newScan().select(flat.map(field -> field.name()).toList());
    long rows = 0;
    try (var batches = new VectorizedTableScanIterable(scan)) {
      for (var batch : batches) rows += batch.numRows();
    }
    System.out.println(rows);
  }
}
