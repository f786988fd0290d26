import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import org.apache.lucene.analysis.standard.StandardAnalyzer;
import org.apache.lucene.document.Document;
import org.apache.lucene.document.Field.Store;
import org.apache.lucene.document.LongField;
import org.apache.lucene.document.StringField;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.Term;
import org.apache.lucene.search.BooleanClause.Occur;
import org.apache.lucene.search.BooleanQuery;
import org.apache.lucene.search.CombinedFieldQuery;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.PhraseQuery;
import org.apache.lucene.search.PrefixQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.Sort;
import org.apache.lucene.search.SortedNumericSelector;
import org.apache.lucene.search.TermQuery;
import org.apache.lucene.search.TopScoreDocCollectorManager;
import org.apache.lucene.store.MMapDirectory;
import org.apache.lucene.util.IOUtils;

/**
 * Lucene as a peer of the benchmark: {@code LucenePeer FOLDER sorted|unsorted}. Each line of standard input is a
 * command, with tabs between its fields, and gets one line in reply.
 *
 * <pre>
 * load FILE                        adds the rows of a file of JSON Lines, and merges them into one segment
 * overwrite FILE                   replaces rows, and waits for the merges that Lucene chooses
 * open                             opens the index anew
 * search MODE LIMIT IDS TEXT...    replies with the nanoseconds and the number of hits of each text
 * </pre>
 *
 * A limit of 0 counts the matches. IDS is empty, or the first and the last id that a hit may have.
 */
public final class LucenePeer {
    private static final List<String> COLUMNS = List.of("title", "body");
    private static final double BUFFER_MEGABYTES = 1024;

    private final MMapDirectory directory;
    private final boolean isSorted;
    private DirectoryReader reader;
    private IndexSearcher searcher;

    private LucenePeer(Path folder, boolean isSorted) throws IOException {
        this.directory = new MMapDirectory(folder);
        this.directory.setPreload(MMapDirectory.ALL_FILES);
        this.isSorted = isSorted;
    }

    public static void main(String[] arguments) throws IOException {
        LucenePeer peer = new LucenePeer(Path.of(arguments[0]), arguments[1].equals("sorted"));
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            System.out.println(peer.obey(line.split("\t")));
        }
    }

    private String obey(String[] fields) throws IOException {
        switch (fields[0]) {
            case "load" -> write(Path.of(fields[1]), false);
            case "overwrite" -> write(Path.of(fields[1]), true);
            case "open" -> open();
            case "search" -> {
                List<String> texts = Arrays.asList(fields).subList(4, fields.length);
                List<Query> queries = texts.stream().map(text -> filter(parse(fields[1], text), fields[3])).toList();
                return search(queries, Integer.parseInt(fields[2]));
            }
            default -> throw new IllegalArgumentException("there is no command " + fields[0]);
        }
        return "done";
    }

    private void write(Path file, boolean replaces) throws IOException {
        IndexWriterConfig config = new IndexWriterConfig(new StandardAnalyzer());
        config.setRAMBufferSizeMB(BUFFER_MEGABYTES).setUseCompoundFile(false);
        config.getMergePolicy().setNoCFSRatio(0);
        if (isSorted) {
            config.setIndexSort(new Sort(LongField.newSortField("id", false, SortedNumericSelector.Type.MIN)));
        }
        try (IndexWriter writer = new IndexWriter(directory, config);
                JsonParser rows = new JsonFactory().createParser(file.toFile())) {
            while (rows.nextToken() == JsonToken.START_OBJECT) {
                Document document = read(rows);
                if (replaces) {
                    writer.updateDocument(new Term("key", document.get("key")), document);
                } else {
                    writer.addDocument(document);
                }
            }
            if (!replaces) {
                writer.forceMerge(1);
            }
        }
    }

    private static Document read(JsonParser row) throws IOException {
        Document document = new Document();
        while (row.nextToken() == JsonToken.FIELD_NAME) {
            String column = row.currentName();
            if (row.nextToken() == JsonToken.VALUE_STRING) {
                document.add(new TextField(column, row.getText(), Store.NO));
            } else if (column.equals("id")) {
                document.add(new LongField("id", row.getLongValue(), Store.NO));
                document.add(new StringField("key", row.getText(), Store.NO));
            }
        }
        return document;
    }

    private void open() throws IOException {
        IOUtils.close(reader);
        reader = DirectoryReader.open(directory);
        searcher = new IndexSearcher(reader);
        searcher.setQueryCache(null);
    }

    /** The queries were built beforehand, hits are not counted beyond the limit, and no keys are read. */
    private String search(List<Query> queries, int limit) throws IOException {
        StringBuilder reply = new StringBuilder();
        for (Query query : queries) {
            long started = System.nanoTime();
            int found = limit == 0
                    ? searcher.count(query)
                    : searcher.search(query, new TopScoreDocCollectorManager(limit, limit)).scoreDocs.length;
            long time = System.nanoTime() - started;
            reply.append(time).append(' ').append(found).append(' ');
        }
        return reply.toString();
    }

    private static Query parse(String mode, String text) {
        String[] words = text.split(" ");
        if (mode.equals("phrase")) {
            return inEitherColumn(column -> new PhraseQuery(column, words));
        }
        BooleanQuery.Builder query = new BooleanQuery.Builder();
        for (int place = 0; place < words.length; place++) {
            String word = words[place];
            if (mode.equals("any")) {
                COLUMNS.forEach(column -> query.add(new TermQuery(new Term(column, word)), Occur.SHOULD));
            } else if (mode.equals("all-combined")) {
                CombinedFieldQuery.Builder combined = new CombinedFieldQuery.Builder(word);
                COLUMNS.forEach(combined::addField);
                query.add(combined.build(), Occur.MUST);
            } else if (mode.equals("prefix") && place == words.length - 1) {
                query.add(inEitherColumn(column -> new PrefixQuery(new Term(column, word))), Occur.MUST);
            } else {
                query.add(inEitherColumn(column -> new TermQuery(new Term(column, word))), Occur.MUST);
            }
        }
        return query.build();
    }

    private static Query inEitherColumn(Function<String, Query> inColumn) {
        BooleanQuery.Builder query = new BooleanQuery.Builder();
        COLUMNS.forEach(column -> query.add(inColumn.apply(column), Occur.SHOULD));
        return query.build();
    }

    private static Query filter(Query query, String ids) {
        if (ids.isEmpty()) {
            return query;
        }
        String[] ends = ids.split(" ");
        Query range = LongField.newRangeQuery("id", Long.parseLong(ends[0]), Long.parseLong(ends[1]));
        return new BooleanQuery.Builder().add(query, Occur.MUST).add(range, Occur.FILTER).build();
    }
}
